/* Runs cuda.c: linked in or, as Python loads PyTorch, from a library that nothing else sees. */
#include <dlfcn.h>

#include "workload.h"

int run_cuda(int argc, char **argv);

SITE int main(int argc, char **argv)
{
#ifdef LIBRARY
	checkpoint("ready");
	void *library = dlopen(LIBRARY, RTLD_LOCAL | RTLD_LAZY);
	CHECK(library);
	return ((__typeof__(&run_cuda))dlsym(library, "run_cuda"))(argc, argv);
#else
	return run_cuda(argc, argv);
#endif
}
