/*
 * Calls NVIDIA's own runtime with requests that fail, with a GPU or without. Then it
 * tells how many of those functions have a breakpoint in their first bytes.
 */
#include "cuda_abi.h"
#include "workload.h"

#define ABSURD (1ULL << 60)

int main(void)
{
	const void *functions[] = {
		cudaMalloc,	 cudaMallocManaged, cudaMallocAsync,	  cudaMallocAsync_ptsz,
		cudaMallocPitch, cudaMallocHost,    cudaHostAlloc,	  cudaFree,
		cudaFreeAsync,	 cudaFreeHost,	    cudaFreeAsync_ptsz,	  cudaMemcpy,
		cudaMemcpy_ptds, cudaMemcpyAsync,   cudaMemcpyAsync_ptsz, cudaMalloc3D,
	};
	char before[COUNT(functions)][32];
	void *old = before;
	size_t pitch;
	int probed = 0;

	for (size_t i = 0; i < COUNT(functions); i++)
		memcpy(before[i], functions[i], sizeof(before[i]));
	checkpoint("ready");
	CHECK(cudaMalloc(&old, ABSURD) && cudaMallocManaged(&old, ABSURD, 1));
	CHECK(cudaMallocAsync(&old, ABSURD, NULL) && cudaMallocAsync_ptsz(&old, ABSURD, NULL));
	CHECK(cudaMallocPitch(&old, &pitch, 1 << 30, 1 << 30));
	CHECK(cudaMalloc3D(&(struct cudaPitchedPtr){old},
			   (struct cudaExtent){1 << 20, 1 << 20, 1 << 20}));
	CHECK(cudaMallocHost(&old, ABSURD) && cudaHostAlloc(&old, ABSURD, 0));
	CHECK(cudaFree(before) && cudaFreeHost(before));
	CHECK(cudaMemcpy(NULL, NULL, 8, cudaMemcpyHostToDevice));
	CHECK(cudaMemcpyAsync(NULL, NULL, 8, cudaMemcpyHostToDevice, NULL));
	for (size_t i = 0; i < COUNT(functions); i++)
		probed += memcmp(before[i], functions[i], sizeof(before[i])) != 0;
	checkpoint("%d %zu", probed, COUNT(functions));
}
