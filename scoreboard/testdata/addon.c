// A library that is linked with a copy of jemalloc, which it does not export.
#include <stdlib.h>
#include <string.h>

size_t addon_forget(void)
{
	const size_t size = 8192;

	memset(malloc(size), 1, size);
	return size;
}
