PROGRAMS += cuda-shared cuda-static cuda-private

CUDA_COMMON := cuda_abi.h $(COMMON) cuda.mk
BESIDE := -L$(OUT) -Wl,-rpath,'$$ORIGIN'
PRIVATE_RUNTIME := libcudart-5c1e07aa.so.13

$(OUT)/libcuda.so.1: cuda_driver.c $(CUDA_COMMON)
	$(CC) $(CFLAGS) -shared -fPIC -o $@ $<

$(OUT)/libcudart.so.13 $(OUT)/$(PRIVATE_RUNTIME): cuda_runtime.c $(OUT)/libcuda.so.1
	$(CC) $(CFLAGS) -shared -fPIC -s -o $@ $< $(BESIDE) -l:libcuda.so.1

$(OUT)/cuda-shared: cuda_main.c cuda.c $(OUT)/libcudart.so.13
	$(CC) $(CFLAGS) -o $@ cuda_main.c cuda.c $(BESIDE) -l:libcudart.so.13 -l:libcuda.so.1

# As nvcc links: the runtime's symbols are local to the program.
$(OUT)/cuda-static: cuda_main.c cuda.c cuda_runtime.c $(OUT)/libcuda.so.1
	$(CC) $(CFLAGS) -fvisibility=hidden -o $@ cuda_main.c cuda.c cuda_runtime.c $(BESIDE) -l:libcuda.so.1

$(OUT)/libcuda_user.so: cuda.c $(OUT)/$(PRIVATE_RUNTIME)
	$(CC) $(CFLAGS) -shared -fPIC -o $@ $< $(BESIDE) -l:$(PRIVATE_RUNTIME) -l:libcuda.so.1

$(OUT)/cuda-private: cuda_main.c $(OUT)/libcuda_user.so
	$(CC) $(CFLAGS) -DLIBRARY='"libcuda_user.so"' -o $@ $< $(BESIDE)

# With NVIDIA's runtime and headers, from scripts/install-cuda.
NVIDIA := $(abspath $(wildcard ../../.cache/cuda/targets/*))
nvidia.shared := -Wl,-rpath,$(NVIDIA)/lib -lcudart
nvidia.static := -lcudart_static -ldl -lrt -lstdc++

$(OUT)/nvidia-%: cuda_real.c $(CUDA_COMMON)
	$(CC) $(CFLAGS) -DCUDA_HEADERS -isystem $(NVIDIA)/include -o $@ $< -L$(NVIDIA)/lib $(nvidia.$*)
