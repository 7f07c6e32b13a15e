/*
 * Allocates and exits at once. Built with -DLIBRARY, it is a library whose constructor
 * does what EARLY says, before the program's entry point.
 */
#include "workload.h"
#include <signal.h>
#include <sys/wait.h>

#ifdef LIBRARY

static volatile sig_atomic_t signalled;

static void on_signal(int number)
{
	signalled = 1;
}

__attribute__((constructor)) static void before_entry(int argc, char **argv)
{
	const char *what = getenv("EARLY") ?: "";
	int status;

	if (!strcmp(what, "exit")) {
		_exit(9);
	} else if (!strcmp(what, "exec")) {
		CHECK(!unsetenv("EARLY") && execv("/proc/self/exe", argv));
	} else if (!strcmp(what, "signal")) {
		signal(SIGTRAP, on_signal);
		CHECK(!raise(SIGTRAP) && signalled);
	} else if (!strcmp(what, "fork") && fork()) {
		CHECK(wait(&status) > 0 && WIFEXITED(status));
	}
}

#else

__attribute__((constructor)) SITE static void in_constructor(void)
{
	KEEP(malloc(111));
}

int main(void)
{
	KEEP(malloc(222));
	return 7;
}

#endif
