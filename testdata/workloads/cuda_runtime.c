/* A stand-in for CUDA's runtime. Like the real one it calls the driver, sometimes by a jump. */
#include "cuda_abi.h"
#include "workload.h"

/* It fills the out-pointer last, and only on success. */
cudaError_t cudaMalloc(void **out, size_t size)
{
	CUdeviceptr block;
	cudaError_t error = cuMemAlloc_v2(&block, size + 256);

	if (!error)
		*out = (void *)block;
	return error;
}

cudaError_t cudaMallocManaged(void **out, size_t size, unsigned flags)
{
	return cuMemAllocManaged((CUdeviceptr *)out, size, flags);
}

cudaError_t cudaMallocAsync(void **out, size_t size, cudaStream_t stream)
{
	return cuMemAllocAsync((CUdeviceptr *)out, size, stream);
}

cudaError_t cudaMallocAsync_ptsz(void **out, size_t size, cudaStream_t stream)
{
	return cudaMallocAsync(out, size, stream);
}

cudaError_t cudaMallocFromPoolAsync(void **out, size_t size, cudaMemPool_t pool,
				    cudaStream_t stream)
{
	return cuMemAllocFromPoolAsync((CUdeviceptr *)out, size, pool, stream);
}

cudaError_t cudaMallocPitch(void **out, size_t *pitch, size_t width, size_t height)
{
	return cuMemAllocPitch_v2((CUdeviceptr *)out, pitch, width, height, 4);
}

SITE cudaError_t cudaMalloc3D(struct cudaPitchedPtr *out, struct cudaExtent extent)
{
	return cuMemAllocPitch_v2((CUdeviceptr *)&out->ptr, &out->pitch, extent.width + 256,
				  extent.height * extent.depth, 4);
}

cudaError_t cudaMallocHost(void **out, size_t size)
{
	return cuMemAllocHost_v2(out, size);
}

SITE cudaError_t cudaHostAlloc(void **out, size_t size, unsigned flags)
{
	return cuMemHostAlloc(out, size, flags);
}

SITE cudaError_t cudaFree(void *block)
{
	return cuMemFree_v2((CUdeviceptr)block);
}

cudaError_t cudaFreeAsync(void *block, cudaStream_t stream)
{
	return cuMemFreeAsync((CUdeviceptr)block, stream);
}

cudaError_t cudaFreeAsync_ptsz(void *block, cudaStream_t stream)
{
	return cudaFreeAsync(block, stream);
}

cudaError_t cudaFreeHost(void *block)
{
	return cuMemFreeHost(block);
}

/* It takes a buffer of its own on the way. */
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
	void *staging;

	return cuMemAllocHost_v2(&staging, size) ?: cuMemFreeHost(staging);
}

cudaError_t cudaMemcpy_ptds(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
	return cudaMemcpy(to, from, size, kind);
}

SITE cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
				 cudaStream_t stream)
{
	return cudaMemcpy(to, from, size, kind);
}

cudaError_t cudaMemcpyAsync_ptsz(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
				 cudaStream_t stream)
{
	return cudaMemcpyAsync(to, from, size, kind, stream);
}

SITE cudaError_t cudaDeviceReset(void)
{
	return 0;
}
