/* Waits in known places, and says for how many nanoseconds by its own clocks. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "workload.h"

#define MICROSECOND 1000L
#define MILLISECOND 1000000L

static long read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

/*
 * The time in some calls, without and with the thread's CPU time. The wait lies between
 * the two, as the kernel charges a thread for CPU time from when it is woken.
 */
struct span {
	long least, most;
};

#define TIME(span, statement)                                                                      \
	do {                                                                                       \
		long cpu_ = read_clock(CLOCK_THREAD_CPUTIME_ID);                                   \
		long wall_ = read_clock(CLOCK_MONOTONIC);                                          \
		statement;                                                                         \
		wall_ = read_clock(CLOCK_MONOTONIC) - wall_;                                       \
		(span).most += wall_;                                                              \
		(span).least += wall_ - (read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu_);              \
	} while (0)

static void report(const struct span spans[3], long count)
{
	checkpoint("%ld %ld %ld %ld %ld %ld %ld", spans[0].least, spans[0].most, spans[1].least,
		   spans[1].most, spans[2].least, spans[2].most, count);
}

/* Ties a thread to the first or the second of the CPUs that the program began with. */
static void pin(pid_t tid, int which)
{
	static cpu_set_t allowed;
	cpu_set_t one;
	int cpu = -1;

	if (!CPU_COUNT(&allowed))
		CHECK(!sched_getaffinity(0, sizeof(allowed), &allowed));
	while (which >= 0) {
		CHECK(++cpu < CPU_SETSIZE);
		which -= CPU_ISSET(cpu, &allowed);
	}
	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	CHECK(!sched_setaffinity(tid, sizeof(one), &one));
}

/* Keeps other programs from preempting this one, which its clocks would take for a wait. */
static void take_precedence(void)
{
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}))
		CHECK(nice(-20) != -1);
}

static pthread_t spawn(void *(*run)(void *), long argument)
{
	pthread_attr_t small;
	pthread_t thread;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	CHECK(!pthread_create(&thread, &small, run, (void *)argument));
	return thread;
}

static pthread_barrier_t barrier;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int requests[2], replies[2];

static SITE void in_sleep(void)
{
	usleep(20000);
}

static SITE void in_mutex(void)
{
	pthread_mutex_lock(&mutex);
}

static SITE void in_pipe(void)
{
	char byte;

	CHECK(read(replies[0], &byte, 1) == 1);
}

static SITE void in_vfork(void)
{
	if (!vfork()) {
		usleep(20000);
		_exit(0);
	}
}

static void (*const blockers[])(void) = {in_sleep, in_mutex, in_pipe};

/* Moves the main thread to the other CPU in the middle of each wait, and then ends it. */
static void *move_and_release(void *rounds)
{
	for (long i = 0; i < (long)rounds * COUNT(blockers); i++) {
		pthread_mutex_lock(&mutex);
		pthread_barrier_wait(&barrier);
		usleep(10000);
		pin(getpid(), !(i % 2));
		usleep(10000);
		pthread_mutex_unlock(&mutex);
		if (blockers[i % COUNT(blockers)] == in_pipe)
			CHECK(write(replies[1], "", 1) == 1);
		pthread_barrier_wait(&barrier);
	}
	return NULL;
}

/* Says the time in each blocker, and how many of the waits ended on another CPU. */
static void migrating(long rounds)
{
	struct span waited[COUNT(blockers)] = {};
	long moved = 0;

	take_precedence();
	pin(0, 0);
	pthread_barrier_init(&barrier, NULL, 2);
	pthread_t mover = spawn(move_and_release, rounds);
	for (long i = 0; i < rounds * COUNT(blockers); i++) {
		int kind = i % COUNT(blockers);

		pthread_barrier_wait(&barrier);
		int cpu = sched_getcpu();
		TIME(waited[kind], blockers[kind]());
		moved += sched_getcpu() != cpu;
		if (blockers[kind] == in_mutex)
			pthread_mutex_unlock(&mutex);
		pthread_barrier_wait(&barrier);
	}
	pthread_join(mover, NULL);
	report(waited, moved);
}

static SITE void nap(long milliseconds)
{
	usleep(milliseconds * 1000);
}

/* Says the time in naps shorter than the limit, in longer ones, and in vfork. */
static void assorted(long limit_ms)
{
	struct span waited[3] = {};

	take_precedence();
	for (int i = 0; i < 11; i++) {
		struct span one = {};

		TIME(one, nap(i ? 15 : 2 * limit_ms));
		/* A short nap that the machine has drawn out may be either. */
		bool surely_long = one.least >= limit_ms * MILLISECOND;
		bool maybe_long = one.most >= limit_ms * MILLISECOND;
		waited[0].least += maybe_long ? 0 : one.least;
		waited[0].most += surely_long ? 0 : one.most;
		waited[1].least += surely_long ? one.least : 0;
		waited[1].most += maybe_long ? one.most : 0;
	}
	for (int i = 0; i < 8; i++) {
		TIME(waited[2], in_vfork());
		wait(NULL);
	}
	report(waited, 0);
}

static void *hog(void *stop)
{
	while (!*(volatile int *)stop)
		;
	return NULL;
}

/* Returns the kernel's own figure for this thread's time on run queues. */
static long run_delay(int schedstat)
{
	char text[96] = {};
	long delay;

	CHECK(pread(schedstat, text, sizeof(text) - 1, 0) > 0);
	CHECK(sscanf(text, "%*d %ld", &delay) == 1);
	return delay;
}

static SITE void compute(void)
{
	BURN(8);
}

/* Shares a CPU with a hog. Says the run-queue time after naps, and when preempted. */
static void crowded(long rounds)
{
	int schedstat = open("/proc/thread-self/schedstat", O_RDONLY), stop = 0;
	long woken = 0, preempted = 0;

	pin(0, 0);
	/* A batch thread does not preempt another when it wakes. */
	CHECK(!sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){}));
	pthread_t other = spawn(hog, (long)&stop);
	for (long i = 0, before = run_delay(schedstat); i < 2 * rounds; i++) {
		if (i < rounds)
			nap(10);
		else
			compute();
		long after = run_delay(schedstat);
		*(i < rounds ? &woken : &preempted) += after - before;
		before = after;
	}
	*(volatile int *)&stop = 1;
	pthread_join(other, NULL);
	checkpoint("%ld %ld", woken, preempted);
}

/* Answers each request after the nanoseconds that it asks for. */
static void *serve(void *cpu)
{
	pin(0, (long)cpu);
	for (long delay; read(requests[0], &delay, sizeof(delay)) == sizeof(delay);) {
		for (long end = delay ? read_clock(CLOCK_MONOTONIC) + delay : 0;
		     end && read_clock(CLOCK_MONOTONIC) < end;)
			;
		CHECK(write(replies[1], "", 1) == 1);
	}
	return NULL;
}

static void ask(long times, long delay)
{
	for (long i = 0; i < times; i++) {
		CHECK(write(requests[1], &delay, sizeof(delay)) == sizeof(delay));
		in_pipe();
	}
}

static SITE void many_brief(long delay)
{
	ask(100, delay);
}

static SITE void few_longer(long delay)
{
	ask(10, 10 * delay);
}

static SITE void one_long(void)
{
	ask(1, 150 * MILLISECOND);
}

/* Switches fast. Says the time in each of three callers, and how many waits there were. */
SITE static void switch_fast(long rounds)
{
	struct span waited[3] = {};
	long delay = 20 * MICROSECOND;

	for (long i = 0; i < rounds; i++) {
		TIME(waited[0], many_brief(delay));
		TIME(waited[1], few_longer(delay));
		if (i == rounds * 3 / 4)
			TIME(waited[2], one_long());
	}
	report(waited, rounds * 110);
}

/* The first step is brief, and has the same stacks as the second. */
static void busy(long rounds)
{
	pin(0, 0);
	spawn(serve, 0);
	for (volatile int step = 0; step < 2; step++)
		switch_fast(step ? rounds : 2);
}

/*
 * At each step, says the time of a round trip, which on one CPU is CPU time. Then it
 * says the CPU time of the same system calls without any switch.
 */
static void ping_pong(long cpus)
{
	clockid_t clock = cpus == 1 ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_MONOTONIC;
	long trips = cpus == 1 ? 500 : 100;

	pin(0, 1);
	spawn(serve, cpus == 1);
	for (;;) {
		long together = read_clock(clock);

		ask(trips, 0);
		together = read_clock(clock) - together;

		long alone = read_clock(CLOCK_THREAD_CPUTIME_ID);
		for (long i = 0; i < 2 * trips; i++) {
			CHECK(write(replies[1], "", 1) == 1);
			in_pipe();
		}
		alone = read_clock(CLOCK_THREAD_CPUTIME_ID) - alone;
		checkpoint("%ld %ld", together / trips, alone / trips);
	}
}

static SITE void *stay_parked(void *tid)
{
	*(pid_t *)tid = gettid();
	prctl(PR_SET_NAME, "parked");
	pthread_barrier_wait(&barrier);
	in_pipe();
	return NULL;
}

/* Says the id of one of its threads, which all block until the next step. */
static void parked(long count)
{
	static pthread_t threads[4096];
	pid_t tid;

	pthread_barrier_init(&barrier, NULL, count + 1);
	for (long i = 0; i < count; i++)
		threads[i] = spawn(stay_parked, (long)&tid);
	pthread_barrier_wait(&barrier);
	checkpoint("%d", tid);
	for (long i = 0; i < count; i++)
		CHECK(write(replies[1], "", 1) == 1);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{"migrating", migrating}, {"assorted", assorted},   {"crowded", crowded},
		{"busy", busy},		  {"ping_pong", ping_pong}, {"parked", parked},
	};

	CHECK(!pipe(requests) && !pipe(replies));
	RUN_SCENARIO(scenarios, argc, argv);
}
