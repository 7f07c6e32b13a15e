/* Uses CUDA in ways whose figures are known. Each size is a bit of its own. */
#include <pthread.h>

#include "cuda_abi.h"
#include "workload.h"

static void *device[6], *pinned[2], *driver_pinned[2];
static CUdeviceptr driver_device[5];

SITE static void by_runtime(void)
{
	size_t pitch;

	CHECK(!cudaMalloc(&device[0], 1 << 10));
	CHECK(!cudaMallocManaged(&device[1], 1 << 11, 1));
	CHECK(!cudaMallocAsync(&device[2], 1 << 12, NULL));
	CHECK(!cudaMallocAsync_ptsz(&device[3], 1 << 13, NULL));
	CHECK(!cudaMallocFromPoolAsync(&device[4], 1 << 14, NULL, NULL));
	CHECK(!cudaMallocPitch(&device[5], &pitch, 1 << 5, 1 << 10));
	CHECK(!cudaMallocHost(&pinned[0], 1 << 16));
	CHECK(!cudaHostAlloc(&pinned[1], 1 << 17, 0));
}

SITE static void by_driver(void)
{
	size_t pitch;

	CHECK(!cuMemAlloc_v2(&driver_device[0], 1 << 20));
	CHECK(!cuMemAllocManaged(&driver_device[1], 1 << 21, 1));
	CHECK(!cuMemAllocAsync(&driver_device[2], 1 << 22, NULL));
	CHECK(!cuMemAllocFromPoolAsync(&driver_device[3], 1 << 23, NULL, NULL));
	CHECK(!cuMemAllocPitch_v2(&driver_device[4], &pitch, 1 << 4, 1 << 20, 4));
	CHECK(!cuMemAllocHost_v2(&driver_pinned[0], 1 << 25));
	CHECK(!cuMemHostAlloc(&driver_pinned[1], 1ULL << 33, 0));
}

SITE static void copy(void)
{
	CHECK(!cudaMemcpy(device[0], pinned[0], 1, cudaMemcpyHostToDevice));
	CHECK(!cudaMemcpy_ptds(device[0], pinned[0], 2, cudaMemcpyHostToDevice));
	CHECK(!cudaMemcpyAsync(pinned[0], device[0], 4, cudaMemcpyDeviceToHost, NULL));
	CHECK(!cudaMemcpyAsync_ptsz(device[1], device[0], 8, cudaMemcpyDeviceToDevice, NULL));
	CHECK(!cudaMemcpy(pinned[1], pinned[0], 16, cudaMemcpyHostToHost));
	CHECK(!cudaMemcpy(device[0], pinned[0], 32, cudaMemcpyDefault));
}

/* The out-pointers hold live blocks, which must neither count again nor end. */
SITE static void fail(void)
{
	CHECK(cudaMalloc(&device[0], TOO_MUCH));
	CHECK(cudaMallocHost(&pinned[0], TOO_MUCH));
	CHECK(cuMemAlloc_v2(&driver_device[0], TOO_MUCH));
	CHECK(cudaFreeAsync(device[2], (cudaStream_t)8));
	CHECK(cudaMemcpy(device[0], pinned[0], TOO_MUCH, cudaMemcpyHostToDevice));
}

SITE static void everything(long unused)
{
	CHECK(!cudaFree(NULL));
	by_runtime();
	by_driver();
	copy();
	fail();
	checkpoint("held");
	CHECK(!cudaFree(device[0]) && !cudaFree(device[1]) && !cudaFreeAsync(device[2], NULL));
	CHECK(!cudaFreeAsync_ptsz(device[3], NULL) && !cudaFree(device[4]));
	CHECK(!cuMemFree_v2((CUdeviceptr)device[5]) && !cudaFree((void *)driver_device[0]));
	CHECK(!cudaFreeHost(pinned[0]) && !cudaFreeHost(pinned[1]));
	for (int i = 1; i < 5; i++)
		CHECK(!cuMemFreeAsync(driver_device[i], NULL));
	CHECK(!cuMemFreeHost(driver_pinned[0]) && !cuMemFreeHost(driver_pinned[1]));
}

SITE static void *kept(void)
{
	void *block;

	CHECK(!cudaMalloc(&block, 1000));
	return block;
}

SITE static void *churn(void *rounds)
{
	for (long i = 0; i < (long)rounds; i++) {
		void *block;

		CHECK(!cudaMalloc(&block, 100) && !cudaFree(block));
	}
	return kept();
}

/* Threads take each other's addresses while the frees are still returning. */
SITE static void threads(long rounds)
{
	pthread_t all[8];

	for (size_t i = 0; i < COUNT(all); i++)
		CHECK(!pthread_create(&all[i], NULL, churn, (void *)rounds));
	for (size_t i = 0; i < COUNT(all); i++)
		pthread_join(all[i], NULL);
}

SITE static void reset(long unused)
{
	by_runtime();
	CHECK(!cudaDeviceReset());
	kept();
}

SITE static void boxes(long unused)
{
	struct cudaPitchedPtr held, freed;

	CHECK(!cudaMalloc3D(&held, (struct cudaExtent){300, 7, 11}));
	CHECK(!cudaMalloc3D(&freed, (struct cudaExtent){2, 3, 5}) && !cudaFree(freed.ptr));
	CHECK(cudaMalloc3D(&held, (struct cudaExtent){1 << 20, 1 << 20, 1 << 20}));
}

SITE static void *cached(void)
{
	void *block;

	CHECK(!cudaMalloc(&block, 5000));
	return block;
}

/* The cache fills before the first step, and each step replaces a part of it. */
SITE static void steps(long leaks)
{
	void *cache[200];

	for (size_t i = 0; i < COUNT(cache); i++)
		cache[i] = cached();
	for (size_t next = 0;; next %= COUNT(cache)) {
		checkpoint("step");
		for (int i = 0; i < 10; i++, next++) {
			CHECK(!cudaFree(cache[next]));
			cache[next] = cached();
		}
		for (long i = 0; i < leaks; i++)
			kept();
	}
}

SITE static void hold_then_free(long count)
{
	void *blocks[count];

	for (long i = 0; i < count; i++)
		blocks[i] = kept();
	checkpoint("held");
	for (long i = 0; i < count; i++)
		CHECK(!cudaFree(blocks[i]));
}

SITE static void timed(long pairs)
{
	long began = cpu_milliseconds();

	churn((void *)pairs);
	checkpoint("%ld", (cpu_milliseconds() - began) * 1000000 / pairs);
}

static const struct scenario scenarios[] = {
	{"everything", everything}, {"threads", threads}, {"reset", reset},
	{"boxes", boxes},	    {"steps", steps},	  {"hold_then_free", hold_then_free},
	{"timed", timed},
};

/* Not main, so that a program can load it late. */
int run_cuda(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
	return 0;
}
