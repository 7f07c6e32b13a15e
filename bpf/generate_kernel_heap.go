package bpf

//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -cc clang-19 -strip llvm-strip-19 -target amd64,arm64 -tags linux -cflags "-O2 -g -Wall -Werror -mcpu=v2" -output-stem kernel_heap -no-global-types -type kernel_heap_knobs -type bucket -type anchor -type block_detail KernelHeap kernel_heap.c
