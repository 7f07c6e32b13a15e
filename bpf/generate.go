// Package bpf holds the BPF programs and the Go bindings that bpf2go generates
// for them. Shared has the maps and record types that the others have in common.
package bpf

//go:generate -command bpf2go go run github.com/cilium/ebpf/cmd/bpf2go -cc clang-19 -strip llvm-strip-19 -target amd64,arm64 -tags linux -cflags "-O2 -g -Wall -Werror -mcpu=v2"
//go:generate bpf2go -no-global-types -type knobs -type channel_state -type reader_state -type task_key -type selection -type rule -type rule_key -type lifecycle -type task_flag -type event -type process_id -type registers -type hijack -type event_kind -type loss -type free_source -type walk -type rule_kind -type selection_flag -type sample -type stack_registers -type stack_page Shared shared.c
//go:generate bpf2go -no-global-types Process process.c
//go:generate bpf2go -no-global-types -type meter -type notice -type notice_kind -type notice_state -type tie -type tie_kind Attach attach.c
//go:generate bpf2go -no-global-types CPU cpu.c
//go:generate bpf2go -no-global-types -type heap -type heap_knobs -type block_key -type heap_mode -type site -type shape Heap heap.c
//go:generate bpf2go -no-global-types -type usdt_site -type operand USDT usdt.c
//go:generate bpf2go -no-global-types -type cuda_site -type action CUDA cuda.c
//go:generate bpf2go -no-global-types -type wait -type wait_state -type wait_filter -type wait_loss -output-stem off_cpu OffCPU off_cpu.c
//go:generate bpf2go -no-global-types -type kernel_heap_knobs -type bucket -type anchor -type block_detail -output-stem kernel_heap KernelHeap kernel_heap.c
//go:generate bpf2go -no-global-types -type call_key -type call_sums -type process_id -type syscall_range Syscalls syscalls.c
//go:generate bpf2go -no-global-types -type call_site -type call_point -type call_result -output-stem user_calls UserCalls user_calls.c
//go:generate bpf2go -no-global-types -output-stem kernel_calls KernelCalls kernel_calls.c
