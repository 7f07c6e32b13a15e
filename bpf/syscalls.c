// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/* Counts and times system calls. As in strace, one counts when it returns. */
#include "call_totals.h"

#define BPF_MAP_TYPE_TASK_STORAGE 29
#define BPF_F_NO_PREALLOC 1
#define BPF_LOCAL_STORAGE_GET_F_CREATE 1

/* A syscall's function is its number, counted from one of these. */
enum syscall_range : __u32 {
	SYSCALLS_NATIVE = 0,
	SYSCALLS_COMPAT = 1024,
	SYSCALLS_UNKNOWN = 2048, /* All whose number is beyond their range. */
};

struct thread_info {
	unsigned long flags;
	__u32 status;
} __attribute__((preserve_access_index));

struct task_struct___info {
	struct thread_info thread_info;
} __attribute__((preserve_access_index));

struct syscall {
	struct call_key key;
	__u64 entered; /* 0 outside a syscall that is measured. */
};

/* Only the thread itself writes its entry. */
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct syscall);
} in_syscall SEC(".maps");

/* Keeps the type in the object, for the Go bindings. */
const volatile enum syscall_range syscall_ranges;

static __always_inline bool is_32_bit(struct task_struct___info *task)
{
#ifdef __TARGET_ARCH_x86
	return task->thread_info.status & 0x2; /* TS_COMPAT */
#else
	return task->thread_info.flags & 1 << 22; /* TIF_32BIT */
#endif
}

SEC("tp_btf/sys_enter")
int on_sys_enter(__u64 *args)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct call_key key;

	if (!is_measured(&key))
		return 0;
	key.function = args[1];
	if (key.function >= SYSCALLS_COMPAT)
		key.function = SYSCALLS_UNKNOWN;
	else if (is_32_bit((void *)task))
		key.function += SYSCALLS_COMPAT;

	struct syscall *call =
		bpf_task_storage_get(&in_syscall, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (call)
		*call = (struct syscall){key, bpf_ktime_get_ns()};
	else
		count_loss(LOSS_THREAD_TABLE_FULL);
	return 0;
}

SEC("tp_btf/sys_exit")
int on_sys_exit(__u64 *args)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct syscall *call = bpf_task_storage_get(&in_syscall, task, NULL, 0);

	if (!call || !call->entered)
		return 0;
	__u64 ns = bpf_ktime_get_ns() - call->entered;
	call->entered = 0;

	/* An execve belongs to the program that it starts, as the other has ended by now. */
	struct call_key key = call->key;
	if (key.process.exec_count != (__u32)task->self_exec_id) {
		if (!is_measured(&key))
			return 0;
		key.function = call->key.function;
	}
	struct call_sums *sums = sums_of(&key);
	if (sums) {
		__sync_fetch_and_add(&sums->count, 1);
		add_return(sums, ns, RESULT_LONG, args[1]);
	}
	return 0;
}
