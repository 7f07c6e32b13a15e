// Package bpf is what bpf2go generates from the C in the bpf folder at the top of the
// repository: the compiled programs, and Go types for their maps and records.
// Shared has the maps and record types that the others have in common.
package bpf

//go:generate -command bpf2go go run github.com/cilium/ebpf/cmd/bpf2go -cc clang-19 -strip llvm-strip-19 -target amd64,arm64 -tags linux -cflags "-O2 -g -Wall -Werror -mcpu=v2"
//go:generate bpf2go -no-global-types -type knobs -type channel_state -type reader_state -type task_key -type selection -type rule -type rule_key -type lifecycle -type task_flag -type event -type process_id -type registers -type hijack -type event_kind -type loss -type free_source -type walk -type rule_kind -type selection_flag -type sample -type stack_registers -type stack_page -type section -type section_tag -type payload -type allocation -type free -type mapping -type unmapping -type new_mapping -type mapping_use -type usdt_allocation -type usdt_free -type listed_wait -type ended_wait -type block_detail -type kernel_allocation -type cuda_allocation -type cuda_free -type cuda_copy -type container -type python -type python_boundary -type jit -type java_allocation Shared ../../../bpf/shared.c
//go:generate bpf2go -no-global-types Process ../../../bpf/process.c
//go:generate bpf2go -no-global-types -type meter -type notice -type notice_kind -type notice_state -type tie -type tie_kind Attach ../../../bpf/attach.c
//go:generate bpf2go -no-global-types -type counters -type process_id Usage ../../../bpf/usage.c
//go:generate bpf2go -no-global-types -type question -type reserve Reserves ../../../bpf/reserves.c
//go:generate bpf2go -no-global-types -type thread_state Threads ../../../bpf/threads.c
//go:generate bpf2go -no-global-types -type mapping_key -type process_id Mappings ../../../bpf/mappings.c
//go:generate bpf2go -no-global-types -type filler -type process_id Containers ../../../bpf/containers.c
//go:generate bpf2go -no-global-types -type naming -output-stem kernel_names KernelNames ../../../bpf/kernel_names.c
//go:generate bpf2go -no-global-types CPU ../../../bpf/cpu.c
//go:generate bpf2go -no-global-types -type heap -type heap_knobs -type block_key -type heap_mode -type site -type shape Heap ../../../bpf/heap.c
//go:generate bpf2go -no-global-types -type usdt_site -type operand USDT ../../../bpf/usdt.c
//go:generate bpf2go -no-global-types -type java_heap -type process_id -output-stem java_heap JavaHeap ../../../bpf/java_heap.c
//go:generate bpf2go -no-global-types -type cuda_site -type action CUDA ../../../bpf/cuda.c
//go:generate bpf2go -no-global-types -type wait -type wait_state -type wait_filter -type wait_loss -output-stem off_cpu OffCPU ../../../bpf/off_cpu.c
//go:generate bpf2go -no-global-types -type kernel_heap_knobs -type bucket -type anchor -output-stem kernel_heap KernelHeap ../../../bpf/kernel_heap.c
//go:generate bpf2go -no-global-types -type call_key -type call_sums -type process_id -type syscall_range Syscalls ../../../bpf/syscalls.c
//go:generate bpf2go -no-global-types -type call_site -type call_point -type call_result -output-stem user_calls UserCalls ../../../bpf/user_calls.c
//go:generate bpf2go -no-global-types -output-stem kernel_calls KernelCalls ../../../bpf/kernel_calls.c
