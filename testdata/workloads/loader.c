/*
 * Loads each library in turn, calls its work function or else its mi_malloc, and
 * unloads it.
 *
 * Usage: loader MILLISECONDS WAIT LIBRARY...
 * WAIT is 1 to stop after each load and call, and 2 to stop after each unload too.
 */
#include "workload.h"
#include <dlfcn.h>

int main(int argc, char **argv)
{
	long milliseconds = atol(argv[1]), wait = atol(argv[2]);
	void *first_work = NULL;
	int same_address = 1;

	checkpoint("ready");
	for (int i = 3; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);
		CHECK(library);
		void (*work)(long) = dlsym(library, "work");
		void *(*allocate)(size_t) = dlsym(library, "mi_malloc");

		if (wait)
			checkpoint("loaded");
		if (work)
			work(milliseconds);
		else
			KEEP(allocate(4321000));
		if (wait)
			checkpoint("called");
		first_work = first_work ?: work;
		same_address &= first_work == work;
		if (work)
			dlclose(library);
		if (wait > 1)
			checkpoint("unloaded");
	}
	checkpoint("%d", same_address);
}
