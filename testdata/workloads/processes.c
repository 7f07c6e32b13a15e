/* Forks, execs and exits in every order. */
#include "workload.h"
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static char *self;

#define WORKER(name)                                                                               \
	SITE static void name(size_t bytes, long milliseconds)                                     \
	{                                                                                          \
		KEEP(malloc(bytes));                                                               \
		BURN(milliseconds);                                                                \
	}

WORKER(in_parent)
WORKER(in_child)
WORKER(after_exec)
WORKER(in_first_owner)
WORKER(in_second_owner)
WORKER(in_survivor)

static void reap(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void forks(long milliseconds)
{
	in_parent(100, milliseconds);
	pid_t child = fork();
	if (!child) {
		checkpoint("%d", getpid());
		in_child(2000, milliseconds);
		checkpoint("worked");
		_exit(0);
	}
	reap(child);
}

static void executed(long milliseconds)
{
	after_exec(30000, milliseconds);
}

static void *execs_now(void *milliseconds)
{
	char argument[24];

	in_parent(100, (long)milliseconds);
	snprintf(argument, sizeof(argument), "%ld", (long)milliseconds);
	CHECK(!execl(self, self, "executed", argument, NULL));
	return NULL;
}

static void execs(long milliseconds)
{
	execs_now((void *)milliseconds);
}

static void thread_execs(long milliseconds)
{
	pthread_t thread;

	pthread_create(&thread, NULL, execs_now, (void *)milliseconds);
	pthread_join(thread, NULL);
}

static pthread_t main_thread;

static void *survive(void *milliseconds)
{
	pthread_join(main_thread, NULL);
	checkpoint("alone");
	free(malloc(9));
	in_survivor(700, (long)milliseconds);
	checkpoint("done");
	return NULL;
}

static void main_exits(long milliseconds)
{
	pthread_t thread;

	main_thread = pthread_self();
	pthread_create(&thread, NULL, survive, (void *)milliseconds);
	/* pthread_exit would load libgcc. */
	syscall(SYS_exit, 0);
}

static void reuses_pid(long milliseconds)
{
	pid_t first = fork();

	if (!first) {
		checkpoint("%d", getpid());
		in_first_owner(111, milliseconds);
		_exit(0);
	}
	reap(first);

	struct clone_args args = {
		.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&first, .set_tid_size = 1};
	pid_t second = syscall(SYS_clone3, &args, sizeof(args));
	if (!second) {
		checkpoint("%d", (pid_t)syscall(SYS_getpid));
		in_second_owner(222, milliseconds);
		_exit(0);
	}
	reap(second);
}

static void spawn(long count, const char *milliseconds)
{
	for (long i = 0; i < count; i++) {
		if (!fork())
			_exit(execl(self, self, "brief", milliseconds, NULL));
		if (i > 0)
			wait(NULL);
	}
	wait(NULL);
}

static void brief_programs(long count)
{
	spawn(count, "20");
}

static void churn(long count)
{
	spawn(count, "0");
}

static const struct scenario scenarios[] = {
	{"forks", forks},
	{"execs", execs},
	{"executed", executed},
	{"thread_execs", thread_execs},
	{"main_exits", main_exits},
	{"reuses_pid", reuses_pid},
	{"brief_programs", brief_programs},
	{"churn", churn},
};

int main(int argc, char **argv)
{
	self = argv[0];
	if (argc == 3 && !strcmp(argv[1], "brief")) {
		in_child(50, atol(argv[2]));
		return 0;
	}
	RUN_SCENARIO(scenarios, argc, argv);
}
