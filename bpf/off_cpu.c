// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * Measures the time that threads spend off their CPUs. A switch only notes the
 * time. Stacks are taken when a wait ends, and its length is known.
 *
 * A sample's address is the thread's key, and its size the time at which the wait
 * began. Its detail is the nanoseconds that it stands for or, while the wait goes
 * on, the thread's slot. Its pc is one past the thread's, as a return address is,
 * so that the same cached rules serve both.
 */
#include "off_cpu_clock.h"
#include "off_cpu_sampling.h"
#include "off_cpu_waits.h"
#include "stack.h"

#define BPF_MAP_TYPE_PERF_EVENT_ARRAY 4
#define BPF_F_CURRENT_CPU 0xffffffffULL

/* A sample that copies the stack costs about this many more that do not. */
#define COPY_SAMPLES 2

/*
 * The scratch slots need no claims. One is used with interrupts off, and the other
 * by one iterator at a time. The first has a sample waiting if its address is not 0.
 */
#define SWITCH_SLOT 0
#define ITERATOR_SLOT 1

/* Nobody reads these. Writing to one makes the kernel interrupt the CPU. */
struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} interrupters SEC(".maps");

const enum wait_loss *export_wait_loss;

static __always_inline struct scratch_slot *find_scratch(__u32 slot)
{
	return bpf_map_lookup_elem(&scratch, &slot);
}

/* Begins a sample. Returns false if the thread is not selected. */
static __always_inline bool describe(struct scratch_slot *s, struct task_struct *task,
				     enum event_kind kind, __u64 since, __u64 now)
{
	struct event event = {now, identify(task), .kind = kind};
	struct selection *selection = find_selection(&event.process, 0);

	if (!selection)
		return false;
	event.tid = visible_id(task);
	if (!thread_is_selected(selection, &event))
		return false;
	s->sample = (struct sample){event, .payload.ended_wait = {key_of_task(task), since},
				    .space = space_of(selection, &event.process)};
	begin_sections(s, 0);
	bpf_core_read(s->sample.comm, sizeof(s->sample.comm), &task->comm);
	return true;
}

static __always_inline void begin_user_stack(struct scratch_slot *s, struct task_struct *task)
{
	if (!filter.user_stacks || !has_user_stack(task))
		return;
	struct registers *regs = (void *)bpf_task_pt_regs(task);
	s->sample.pc = regs->pc + 1;
	s->sp = regs->sp;
	s->fp = regs->fp;
	s->sample.walk = IS_32_BIT(regs) ? WALK_32_BIT : WALK_COPIED;
}

static __always_inline void take_kernel_stack(struct scratch_slot *s, struct task_struct *task)
{
	long bytes = 0;

	if (filter.kernel_stacks)
		bytes = bpf_get_task_stack(task, s->words, MAX_KERNEL_FRAMES * 8, 0);
	begin_sections(s, bytes);
	/* It is a return address, where the collector expects an interrupted one. */
	s->words[0]--;
}

/*
 * Copies are not urgent here, as they are for other probes: where the collector is
 * selected itself, each wake-up of its reader would cause the next.
 */
static __always_inline void submit(struct scratch_slot *s)
{
	__u64 size = end_sections(s);

	if (!size || !ring_below(15) ||
	    !send(&s->sample, size, !s->sample.space || s->has_new_code))
		count_wait_loss(WAIT_LOSS_RING_FULL);
	s->sample.payload.ended_wait.task = 0;
}

/* Returns the sample of a wait that has ended, or NULL if there is to be none. */
static __always_inline struct scratch_slot *sample_wait(struct task_struct *task,
							const struct wait *wait, __u64 end)
{
	__u64 duration = end - wait->since;
	__u64 weight = wait->followed == wait->switches ? duration : draw(duration, end);

	if (!weight)
		return NULL;
	struct scratch_slot *s = find_scratch(SWITCH_SLOT);
	if (!s || !describe(s, task, EVENT_ON_CPU, wait->since, end))
		return NULL;
	s->sample.payload.ended_wait.weight = weight;
	charge(1, end);
	return s;
}

/* Sends what the last wait of a thread that has run since has left undone. */
static __always_inline void make_up_for(struct task_struct *task, const struct wait *wait,
					__u64 now)
{
	struct scratch_slot *s = find_scratch(SWITCH_SLOT);

	if (wait->state == WAIT_NEEDS_STACK) {
		/* The interrupt did not come. */
		if (s && s->sample.payload.ended_wait.task)
			submit(s);
		return;
	}
	/* Some kernels skip the tracepoint now and then. The stack is gone, but not the time. */
	__s64 ran = time_on_cpu(task);
	if (!s || !counts(wait, switches_of(task) - 1, ran < 0 ? now : now - ran))
		return;
	if (ran >= 0) {
		if (sample_wait(task, wait, now - ran))
			submit(s);
	} else if (describe(s, task, EVENT_ON_CPU, wait->since, now)) {
		s->sample.payload.ended_wait.task = 0;
		count_wait_loss(WAIT_LOSS_END_UNSEEN);
	}
}

static __always_inline void begin_wait(struct task_struct *task, bool preempted, __u64 now)
{
	__u64 key = key_of_task(task);
	struct wait *wait = find_wait(key);
	__u32 state = preempted ? 0 : SCHEDULER(task)->__state;

	if (wait && wait->state != WAIT_OVER)
		make_up_for(task, wait, now);
	if (state == TASK_DEAD) {
		remove_wait(key);
		return;
	}
	wait = own_wait(key, wait);
	if (!wait)
		return;
	wait->since = now;
	wait->switches = switches_of(task);
	wait->state = classify(task, state);
}

static __always_inline void end_wait(void *ctx, struct task_struct *task, __u64 now)
{
	struct wait *wait = find_wait(key_of_task(task));

	if (!wait)
		return;
	bool counted = counts(wait, switches_of(task), now);
	wait->state = WAIT_OVER;

	struct scratch_slot *s = counted ? sample_wait(task, wait, now) : NULL;
	if (!s)
		return;
	begin_user_stack(s, task);

	/*
	 * The thread's memory is not mapped yet, and the run queue is locked. The
	 * interrupt comes as soon as both have changed, before the thread can go on.
	 */
	bool interrupt = s->sample.walk == WALK_COPIED;
	if (interrupt) {
		wait->state = WAIT_NEEDS_STACK;
		bpf_perf_event_output(ctx, &interrupters, BPF_F_CURRENT_CPU, &s->sample, 4);
	}
	take_kernel_stack(s, task);
	if (!interrupt)
		submit(s);
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *args)
{
	struct task_struct *from = (void *)args[1], *to = (void *)args[2];
	__u64 now = switch_time(from);

	if (from->pid)
		begin_wait(from, (bool)args[0], now);
	if (to->pid)
		end_wait(args, to, now);
	return 0;
}

/* Adds the user stack to the sample that end_wait left. */
#ifdef __TARGET_ARCH_x86
SEC("tp_btf/irq_work_entry")
#else
SEC("tp_btf/ipi_entry")
#endif
int on_interrupt(void *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct scratch_slot *s = find_scratch(SWITCH_SLOT);

	if (!s || s->sample.payload.ended_wait.task != key_of_task(task))
		return 0;

	struct registers *regs = (void *)bpf_task_pt_regs(task);
	if (regs->pc + 1 == s->sample.pc && regs->sp == s->sp) {
		walk_frames(s);
		add_runtime_section(s);
		if (s->sample.walk == WALK_COPIED) {
			struct copy copy = {s->sample.event.time, s->sample.event.tid,
					    .pages_left = settings.stack_pages};

			copy_thread(&copy, s->sp, s->fp);
			if (copy.ring_full)
				s->sample.walk = WALK_RING_FULL;
			charge(COPY_SAMPLES, s->sample.event.time);
		}
	}
	submit(s);
	return 0;
}

/* Where a sleep does not count but the wait for a CPU does, that begins here. */
SEC("tp_btf/sched_wakeup")
int on_wakeup(__u64 *args)
{
	struct wait *wait = find_wait(key_of_task((void *)args[0]));

	if (wait && wait->state & (WAIT_INTERRUPTIBLE | WAIT_UNINTERRUPTIBLE) & ~filter.states) {
		wait->since = bpf_ktime_get_ns();
		wait->state = WAIT_RUNNABLE;
	}
	return 0;
}

/* The collector reads the stack itself, if it has not done so for this wait. */
static __always_inline void send_registers(struct scratch_slot *s, struct task_struct *task)
{
	struct stack_registers *out = bpf_ringbuf_reserve(&events, sizeof(*out), 0);

	if (!out) {
		s->sample.walk = WALK_RING_FULL;
		return;
	}
	out->event = s->sample.event;
	out->event.kind = EVENT_REGISTERS;
	bpf_probe_read_kernel(&out->regs, sizeof(out->regs), (void *)bpf_task_pt_regs(task));
	read_thread_state(out, task);
	bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);
}

/*
 * Reports the waits that are going on, and writes a byte for each, by which the
 * collector sets the pace. A thread that has not switched since the programs were
 * attached waits from now.
 */
SEC("iter/task")
int list_waits(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task, *reader = bpf_get_current_task_btf();
	struct scratch_slot *s = find_scratch(ITERATOR_SLOT);

	if (!task || !s)
		return 0;
	__u32 switches = switches_of(task);
	if (is_on_cpu(task))
		return 0;

	__u64 now = bpf_ktime_get_ns(), key = key_of_task(task);
	struct wait *wait = find_wait(key);
	if (!wait) {
		/* Nothing would remove the entry of a thread that has made its last switch. */
		if (!(task->flags & PF_EXITING))
			add_wait(&(struct wait){key, now, switches,
						.state = classify(task, SCHEDULER(task)->__state)});
		return 0;
	}

	struct wait seen = *wait;
	if (!counts(&seen, switches, now) || !describe(s, task, EVENT_OFF_CPU, seen.since, now))
		return 0;
	wait->followed = switches;
	s->sample.payload.listed_wait.slot = slot_of(key);
	begin_user_stack(s, task);

	/* The kernel's buffer for stacks is per CPU, and a switch may have used it meanwhile. */
	__u32 reader_switches = switches_of(reader);
	take_kernel_stack(s, task);
	if (switches_of(reader) != reader_switches)
		take_kernel_stack(s, task);
	if (s->sample.walk == WALK_COPIED)
		send_registers(s, task);
	submit(s);
	bpf_seq_write(ctx->meta->seq, &s->sample.walk, 1);
	return 0;
}
