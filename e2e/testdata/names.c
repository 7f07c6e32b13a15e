// Loses blocks in an inlined call. With "chroot DIRECTORY" it first changes its root. With "copy"
// it first moves all its code to anonymous memory, as programs do that want huge pages. It then
// waits for a line, or the end of its input.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern char _init[], etext[];
static void *volatile last;

static inline __attribute__((always_inline)) void new_node(void)
{
	last = malloc(1000);
}

__attribute__((noinline)) static void serve(void)
{
	new_node();
}

static int copy_code(void)
{
	const uintptr_t page = getpagesize(), start = (uintptr_t)_init & -page,
			size = ((uintptr_t)etext - start + page - 1) & -page;
	void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(copy, (void *)start, size);
	mprotect(copy, size, PROT_READ | PROT_EXEC);
	return mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)start) == MAP_FAILED;
}

int main(int count, char **arguments)
{
	if (count == 3 ? chroot(arguments[2]) || chdir("/") : count == 2 && copy_code())
		return 1;
	puts("ready");
	fflush(stdout);
	getchar();
	for (int i = 0; i < 100; i++)
		serve();
	return 0;
}
