package bpf

//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -cc clang-19 -strip llvm-strip-19 -target amd64,arm64 -tags linux -cflags "-O2 -g -Wall -Werror -mcpu=v2" -output-stem off_cpu -no-global-types -type wait -type wait_state -type wait_filter -type wait_loss OffCPU off_cpu.c
