/* Makes known numbers of calls, some of which take a known time. */
#include "workload.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define BLOCK 4096

/* In libjob.so. */
void job_begin(void), job_end(void), job_step(void), job_all(void);
int job_chosen(int), job_versioned(int), job_versioned_old(int), job_delegate(int fd);
__asm__(".symver job_versioned_old, job_versioned@JOB_1");

static char block[BLOCK];

static long now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000 + t.tv_nsec;
}

static void doze(long milliseconds)
{
	CHECK(!nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL));
}

static void files(long rounds)
{
	for (long i = 0; i < rounds; i++) {
		int fd = memfd_create("calls", 0);

		CHECK(pwrite(fd, block, 1000, 0) == 1000);
		CHECK(writev(fd, (struct iovec[]){{block, 20}, {block, 30}}, 2) == 50);
		CHECK(pread(fd, block, BLOCK, 300) == 700);
		CHECK(pread(-1, block, BLOCK, 0) < 0);
		CHECK(lseek(fd, 0, SEEK_END) == 1000);
		CHECK(!fsync(fd) && fcntl(fd, F_GETFD) == 0);
		CHECK(mmap(NULL, 0, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED);
		CHECK(!munmap(mmap(NULL, BLOCK, PROT_READ, MAP_SHARED, fd, 0), BLOCK));
		CHECK(!close(fd));
		CHECK(open("/nonexistent", O_RDONLY) < 0);
		free(calloc(10, 10));
	}
}

static void unusual_syscalls(long unused)
{
	CHECK(syscall(1000) < 0 && syscall(1 << 20) < 0);
}

SITE static void nap(long milliseconds)
{
	doze(milliseconds);
}

static void naps(long milliseconds)
{
	/* A probe's first hit is slow. */
	for (int count = 1; count <= 4; count += 3) {
		long began = now();

		for (int i = 0; i < count; i++)
			nap(milliseconds);
		checkpoint("%ld", now() - began);
	}
}

/* Deeper than the 64 return probes that the kernel keeps for a thread. */
SITE static long descend(int depth, long milliseconds)
{
	long began = now(), below = 0;

	if (depth > 1)
		below = descend(depth - 1, milliseconds);
	else
		nap(milliseconds);
	return below + now() - began;
}

static void recursion(long milliseconds)
{
	checkpoint("%ld", descend(100, milliseconds));
}

static pthread_barrier_t arrived;
static int gate[2];

SITE static long wait_at_gate(void)
{
	long began = now();
	char byte;

	pthread_barrier_wait(&arrived);
	CHECK(readv(gate[0], &(struct iovec){&byte, 1}, 1) == 1);
	return now() - began;
}

/* A call's time lies between what the function and its caller make of it. */
static _Atomic long inside, outside;

static void *waiter(void *unused)
{
	long began = now();

	inside += wait_at_gate();
	outside += now() - began;
	return NULL;
}

static void crowd(long count)
{
	pthread_t threads[count];
	pthread_attr_t small;

	CHECK(count > 0 && count <= BLOCK);
	CHECK(!pipe(gate) && !pthread_barrier_init(&arrived, NULL, count + 1));
	CHECK(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, 128 << 10));
	for (long i = 0; i < count; i++)
		CHECK(!pthread_create(&threads[i], &small, waiter, NULL));
	pthread_barrier_wait(&arrived);
	checkpoint("blocked");
	CHECK(write(gate[1], block, count) == count);
	for (long i = 0; i < count; i++)
		CHECK(!pthread_join(threads[i], NULL));
	checkpoint("%ld %ld", inside, outside);
}

static void variants(long unused)
{
	for (int i = 0; i < 7; i++)
		CHECK(job_chosen(i) == i + 2);
	for (int i = 0; i < 5; i++)
		CHECK(job_versioned(i) == i * 3);
	for (int i = 0; i < 3; i++)
		CHECK(job_versioned_old(i) == i * 5);
	for (int i = 0; i < 2; i++)
		CHECK(job_delegate(-1) < 0 && errno == EBADF);
}

static jmp_buf escape;

SITE static void may_jump(int jumps)
{
	if (jumps)
		longjmp(escape, 1);
	KEEP(jumps);
}

/* A call that took on the start of an abandoned one would include the sleep. */
static void jumps(long milliseconds)
{
	if (!setjmp(escape))
		may_jump(1);
	doze(milliseconds);
	may_jump(0);
}

static void note_cleanup(int **cleaned)
{
	**cleaned = 1;
}

static void *cancelled_reader(void *flag)
{
	__attribute__((cleanup(note_cleanup))) int *cleaned = flag;

	pthread_barrier_wait(&arrived);
	KEEP(readv(gate[0], &(struct iovec){block, 1}, 1));
	_exit(1);
}

/* Cancelling unwinds through readv, as an exception would. */
static void cancel(long unused)
{
	pthread_t thread;
	int cleaned = 0;

	CHECK(!pipe(gate) && !pthread_barrier_init(&arrived, NULL, 2));
	CHECK(!pthread_create(&thread, NULL, cancelled_reader, &cleaned));
	pthread_barrier_wait(&arrived);
	doze(50);
	CHECK(!pthread_cancel(thread) && !pthread_join(thread, NULL) && cleaned);
}

static void steps(long count)
{
	for (long i = 0; i < count; i++) {
		job_step();
		syscall(SYS_getppid);
	}
}

static pid_t second_thread;

static void *stepper(void *unused)
{
	second_thread = gettid();
	for (int turn = 0; turn < 4; turn++) {
		pthread_barrier_wait(&arrived);
		steps(turn == 1 ? 30 : 0);
	}
	return NULL;
}

static void two_threads(long unused)
{
	pthread_t thread;

	CHECK(!pthread_barrier_init(&arrived, NULL, 2));
	CHECK(!pthread_create(&thread, NULL, stepper, NULL));
	pthread_barrier_wait(&arrived);
	checkpoint("%d", second_thread);
	pthread_barrier_wait(&arrived);
	steps(20);
	pthread_barrier_wait(&arrived);
	checkpoint("stepped");
	pthread_barrier_wait(&arrived);
	CHECK(!pthread_join(thread, NULL));
	/* A join returns before the thread has left the kernel's list. */
	while (!syscall(SYS_tgkill, getpid(), second_thread, 0))
		doze(1);
}

static void phases(long unused)
{
	for (int phase = 0; phase < 2; phase++) {
		steps(100);
		job_begin();
		steps(7);
		job_end();
	}
	steps(100);
}

static void forking(long unused)
{
	pid_t child = fork();
	int status;

	if (!child) {
		checkpoint("%d", getpid());
		steps(9);
		_exit(0);
	}
	CHECK(wait(&status) == child && !status);
	steps(4);
}

static void hot_steps(long milliseconds)
{
	for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;) {
		for (int i = 0; i < 100; i++)
			job_step();
	}
	job_end();
}

static void every_function(long unused)
{
	job_all();
}

/* Writes a file in the working directory, reads it back from the disk, and cuts it. */
static void disk(long blocks)
{
	int fd = open("data", O_CREAT | O_EXCL | O_RDWR, 0600);

	for (long i = 0; i < blocks; i++) {
		CHECK(pwrite(fd, block, BLOCK, i * BLOCK) == BLOCK);
		CHECK(!fsync(fd));
	}
	CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
	for (long i = 0; i < blocks; i++)
		CHECK(pread(fd, block, BLOCK, i * BLOCK) == BLOCK);
	CHECK(!fallocate(fd, 0, blocks * BLOCK, 4 * BLOCK));
	CHECK(!fallocate(fd, FALLOC_FL_ZERO_RANGE, 0, BLOCK));
	/* This block is reserved, and never written out. */
	CHECK(pwrite(fd, block, BLOCK, 1000 * BLOCK) == BLOCK);
	CHECK(!ftruncate(fd, 0));
	checkpoint("cut");
	CHECK(!close(fd) && !unlink("data"));
}

/* Gives the nanoseconds that a thousand of the cheapest syscalls take, again and again. */
static void timed_syscalls(long unused)
{
	for (;;) {
		long began = now();

		for (int i = 0; i < 1000; i++)
			syscall(SYS_getppid);
		checkpoint("%ld", now() - began);
	}
}

#ifdef __x86_64__
/* Linux takes the opcode of its first instruction for that of a jump. */
long vector_or(double a, double b);
__asm__(".globl vector_or; .type vector_or, @function; vector_or: .cfi_startproc;"
	"vpor %xmm1, %xmm0, %xmm0; movq %xmm0, %rax; ret;"
	".cfi_endproc; .size vector_or, . - vector_or");

static volatile sig_atomic_t refused;

static void pass_over_vpor(int signal, siginfo_t *info, void *context)
{
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 4;
	refused = 1;
}

/* A CPU without AVX refuses the instruction, which also shows that it was not skipped. */
static void vectors(long unused)
{
	struct sigaction action = {.sa_sigaction = pass_over_vpor, .sa_flags = SA_SIGINFO};

	CHECK(!sigaction(SIGILL, &action, NULL));
	for (int i = 0; i < 3; i++) {
		refused = 0;
		CHECK(vector_or(0, 1) == 0x3ff0000000000000 || refused);
	}
}
#endif

static const struct scenario scenarios[] = {
	{"files", files},
	{"unusual_syscalls", unusual_syscalls},
	{"naps", naps},
	{"recursion", recursion},
	{"crowd", crowd},
	{"variants", variants},
	{"jumps", jumps},
	{"cancel", cancel},
	{"two_threads", two_threads},
	{"phases", phases},
	{"forking", forking},
	{"hot_steps", hot_steps},
	{"every_function", every_function},
	{"disk", disk},
#ifdef __x86_64__
	{"vectors", vectors},
#endif
	{"timed_syscalls", timed_syscalls},
};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
