/* A stand-in for CUDA's driver. A block is one of a few addresses, which are soon used again. */
#include <stdatomic.h>

#include "cuda_abi.h"
#include "workload.h"

#define FIRST 0x7e0000000000
#define INVALID_VALUE 1
#define OUT_OF_MEMORY 2

static atomic_bool taken[16384];

SITE static CUresult take(void *out, size_t size)
{
	for (size_t i = 0; size < TOO_MUCH && i < COUNT(taken); i++) {
		if (!atomic_exchange(&taken[i], 1)) {
			*(CUdeviceptr *)out = FIRST + (i << 21);
			return 0;
		}
	}
	return OUT_OF_MEMORY;
}

SITE static CUresult give_back(CUdeviceptr block)
{
	size_t i = (block - FIRST) >> 21;

	return !block || (i < COUNT(taken) && atomic_exchange(&taken[i], 0)) ? 0 : INVALID_VALUE;
}

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t size)
{
	return take(out, size);
}

CUresult cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags)
{
	return take(out, size);
}

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream stream)
{
	return take(out, size);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream)
{
	return take(out, size);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
			    unsigned element)
{
	*pitch = (width + 511) & ~511UL;
	return take(out, *pitch * height);
}

CUresult cuMemAllocHost_v2(void **out, size_t size)
{
	return take(out, size);
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags)
{
	return take(out, size);
}

CUresult cuMemFree_v2(CUdeviceptr block)
{
	return give_back(block);
}

/* The only stream is the default one. */
CUresult cuMemFreeAsync(CUdeviceptr block, CUstream stream)
{
	return stream ? INVALID_VALUE : give_back(block);
}

CUresult cuMemFreeHost(void *block)
{
	return give_back((CUdeviceptr)block);
}
