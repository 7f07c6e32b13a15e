/* Anonymous pages, for programs that make them resident. */
#pragma once

#include "workload.h"
#include <sys/mman.h>

#define PAGE 4096

static inline void *touch(void *memory, size_t bytes)
{
	CHECK(memory && memory != MAP_FAILED);
	for (size_t at = 0; at < bytes; at += PAGE)
		((volatile char *)memory)[at] = 1;
	return memory;
}

#define MAP(bytes, flags) mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | (flags), -1, 0)
