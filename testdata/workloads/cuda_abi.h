/*
 * The CUDA functions that the tests use. With CUDA_HEADERS, NVIDIA's own declarations
 * come first, and the compiler holds these against them.
 */
#pragma once

#include <stddef.h>

#ifdef CUDA_HEADERS
#include <cuda.h>
#include <cuda_runtime_api.h>
#else
typedef unsigned cudaError_t, CUresult;
typedef struct stream *cudaStream_t, *CUstream;
typedef struct pool *cudaMemPool_t, *CUmemoryPool;
typedef unsigned long long CUdeviceptr;
enum cudaMemcpyKind {
	cudaMemcpyHostToHost,
	cudaMemcpyHostToDevice,
	cudaMemcpyDeviceToHost,
	cudaMemcpyDeviceToDevice,
	cudaMemcpyDefault
};
struct cudaExtent {
	size_t width, height, depth;
};
struct cudaPitchedPtr {
	void *ptr;
	size_t pitch, xsize, ysize;
};
#endif
_Static_assert(sizeof(struct cudaExtent) == 24 && offsetof(struct cudaPitchedPtr, ptr) == 0,
	       "the arguments of cudaMalloc3D");
_Static_assert(cudaMemcpyHostToHost == 0 && cudaMemcpyHostToDevice == 1 &&
		       cudaMemcpyDeviceToHost == 2 && cudaMemcpyDeviceToDevice == 3 &&
		       cudaMemcpyDefault == 4,
	       "the directions");

/* The stand-in's device has no room for this many bytes. */
#define TOO_MUCH (1ULL << 40)

cudaError_t cudaMalloc(void **out, size_t size);
cudaError_t cudaMallocManaged(void **out, size_t size, unsigned flags);
cudaError_t cudaMallocAsync(void **out, size_t size, cudaStream_t);
cudaError_t cudaMallocFromPoolAsync(void **out, size_t size, cudaMemPool_t, cudaStream_t);
cudaError_t cudaMallocPitch(void **out, size_t *pitch, size_t width, size_t height);
cudaError_t cudaMalloc3D(struct cudaPitchedPtr *out, struct cudaExtent extent);
cudaError_t cudaMallocHost(void **out, size_t size);
cudaError_t cudaHostAlloc(void **out, size_t size, unsigned flags);
cudaError_t cudaFree(void *block);
cudaError_t cudaFreeAsync(void *block, cudaStream_t);
cudaError_t cudaFreeHost(void *block);
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind,
			    cudaStream_t);
cudaError_t cudaDeviceReset(void);
extern __typeof__(cudaMallocAsync) cudaMallocAsync_ptsz;
extern __typeof__(cudaFreeAsync) cudaFreeAsync_ptsz;
extern __typeof__(cudaMemcpy) cudaMemcpy_ptds;
extern __typeof__(cudaMemcpyAsync) cudaMemcpyAsync_ptsz;

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t size);
CUresult cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags);
CUresult cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream);
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool, CUstream);
CUresult cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
			    unsigned element);
CUresult cuMemAllocHost_v2(void **out, size_t size);
CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags);
CUresult cuMemFree_v2(CUdeviceptr block);
CUresult cuMemFreeAsync(CUdeviceptr block, CUstream);
CUresult cuMemFreeHost(void *block);
