// SPDX-License-Identifier: MIT OR GPL-2.0-only
//go:build ignore

/*
 * Samples the kernel's own allocations: kmalloc, slab caches and pages. The programs
 * take their arguments raw: with types, the verifier lets them neither hash a
 * page's pointer nor, on most kernels, read a const void *.
 */
#include "interrupts.h"
#include "kernel_heap_table.h"
#include "stack.h"

#define BUCKETS_PER_CHECK 64
#define KNOWN_SIZES 512 /* No more than the smallest table has buckets. */
#define SIZE_BITS 20

/* One for each program, because they can interrupt each other but not themselves. */
enum stream {
	STREAM_KMALLOC,
	STREAM_CACHE,
	STREAM_PAGES,
	STREAMS
};

/*
 * The bytes that a CPU allocates are cut into stretches of sample_bytes, and one
 * random byte of each is a sampling point.
 */
struct sampler {
	__s64 before_point;
	__s64 from_point; /* To the end of its stretch. It is 0 until a point has been drawn. */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, STREAMS);
	__type(key, __u32);
	__type(value, struct sampler);
} samplers SEC(".maps");

/* Returns how many points the last block has covered. It can lie in two stretches. */
static __always_inline __u8 pass_points(struct sampler *sampler)
{
	__u8 points = 0;

	for (int i = 0; i < 3 && sampler->before_point < 0; i++) {
		__u64 next = bpf_get_prandom_u32() * heap_settings.sample_bytes >> 32;

		points += sampler->from_point != 0;
		sampler->before_point += sampler->from_point + next;
		sampler->from_point = heap_settings.sample_bytes - next;
	}
	return points;
}

/* Says whose the running code is, and returns whether that is wanted. Pid 0 is nobody's. */
static __always_inline bool find_owner(struct sample *sample)
{
	struct task_struct *task = bpf_get_current_task_btf();

	if (!task->pid || in_interrupt(false))
		return heap_settings.whole_host;
	sample->event.process = identify(task);

	struct selection *selection = find_selection(&sample->event.process, 0);
	if (!selection)
		return false;
	sample->event.tid = visible_id(task);
	sample->space = space_of(selection, &sample->event.process);
	bpf_get_current_comm(sample->comm, sizeof(sample->comm));
	return true;
}

/* Returns block_detail.at_call. */
static __always_inline bool walk_user_stack(struct scratch_slot *s)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct registers *regs = (void *)bpf_task_pt_regs(task);

	if (!has_user_stack(task))
		return false;
	if (IS_32_BIT(regs)) {
		s->sample.walk = WALK_32_BIT;
		return false;
	}
	s->sample.walk = WALK_COPIED;
	s->sample.pc = regs->pc;
	/* A system call is like any call, and recurs. A page fault can be anywhere. */
	if (IN_SYSCALL(regs)) {
		s->sample.pc++; /* Rules are looked up one byte before a return address. */
		s->sp = regs->sp;
		s->fp = regs->fp;
		walk_frames(s);
		return true;
	}
	return false;
}

/* Fills in what kind of object a block is, and returns its slab_mark. */
__noinline __u32 describe_object(__u64 address, struct block_detail *detail)
{
	struct page *head = head_page_at(address);
	struct kmem_cache *cache = cache_of(head);

	if (cache && detail)
		detail->reclaimable = BPF_CORE_READ(cache, allocflags) & GFP_RECLAIMABLE;
	return slab_mark(head, cache);
}

/* sampler is NULL for a block that is too large to be left to chance. */
static __noinline int take_sample(void *ctx, __u64 address, __u64 size, struct sampler *sampler,
				  __u64 page_flags)
{
	struct block_detail detail = {.is_page = page_flags,
				      .reclaimable = page_flags & GFP_RECLAIMABLE};
	__u32 slab = 0;

	if (sampler && !(detail.points = pass_points(sampler)))
		return 0;

	struct scratch_slot *s = claim_scratch();
	if (!s) {
		count_loss(LOSS_ALLOCATION);
		return 0;
	}
	s->sample = (struct sample){.event.kind = EVENT_KERNEL_ALLOC,
				    .payload.kernel_allocation = {address, size}};
	/* A kmalloc that is in no slab is a large one, and has been seen as pages. */
	if (!find_owner(&s->sample) ||
	    (!page_flags && !(slab = describe_object(address, &detail)))) {
		release_scratch(s);
		return 0;
	}
	s->sample.event.time = bpf_ktime_get_ns();
	detail.slot = begin_block(address, s->sample.event.time, slab);

	begin_sections(s, bpf_get_stack(ctx, s->words, MAX_KERNEL_FRAMES * 8, 0));
	s->sp = 0;
	/* Caching a rule allocates, so each of the collector's own stacks could cause more. */
	if (heap_settings.user_stacks && s->sample.event.tid &&
	    s->sample.event.process.pid != heap_settings.collector)
		detail.at_call = walk_user_stack(s);
	s->sample.payload.kernel_allocation.detail = detail;
	if (!send_scratch(s)) {
		end_block(address);
		count_loss(LOSS_ALLOCATION);
	}
	return 0;
}

/* page_flags is 0 for an object. Most blocks end at the subtraction. */
static __always_inline int offer(void *ctx, __u32 stream, __u64 address, __u64 size,
				 __u64 page_flags)
{
	struct sampler *sampler = NULL;

	if (size < heap_settings.sample_bytes) {
		sampler = bpf_map_lookup_elem(&samplers, &stream);
		if (!sampler || (sampler->before_point -= size) >= 0)
			return 0;
	}
	return take_sample(ctx, address, size, sampler, page_flags);
}

/*
 * Bulk frees have no tracepoint, and a program is not run within itself. So an
 * allocation, whoever makes it, also ends any earlier block at its address.
 */

static __always_inline __u64 granted_bytes(volatile __u64 *args)
{
	__u64 size;

	if (heap_settings.size_argument == 3) {
		size = args[3];
		barrier_var(size); /* The verifier wants constant offsets. */
		return size;
	}
	return args[4];
}

/* Before Linux 6.1 also on kmem_cache_alloc, and on the _node forms of both. */
SEC("raw_tp/kmalloc")
int on_kmalloc(__u64 *args)
{
	if (!args[1])
		return 0;
	end_block(args[1]);
	return offer(args, STREAM_KMALLOC, args[1], granted_bytes(args), 0);
}

/*
 * Reading a cache's size costs more than all else that most allocations get. So it
 * is kept here, under the low bits of the cache's address. check_buckets clears
 * this in each interval, as another cache can take the address.
 */
__u64 known_sizes[KNOWN_SIZES];

static __always_inline __u64 object_size(__u64 cache)
{
	__u64 *known = &known_sizes[scatter(cache) % KNOWN_SIZES];
	__u64 entry = *(volatile __u64 *)known, size = entry ^ cache << SIZE_BITS;

	if (__builtin_expect(size >> SIZE_BITS == 0, 1))
		return size;
	size = BPF_CORE_READ((struct kmem_cache *)cache, size);
	if (!entry && !(size >> SIZE_BITS))
		*known = cache << SIZE_BITS | size;
	return size;
}

SEC("raw_tp/kmem_cache_alloc")
int on_cache_alloc(__u64 *args)
{
	if (!args[1])
		return 0;
	end_block(args[1]);
	return offer(args, STREAM_CACHE, args[1], object_size(args[2]), 0);
}

SEC("raw_tp/mm_page_alloc")
int on_page_alloc(__u64 *args)
{
	if (!args[0])
		return 0;
	end_block(args[0]);
	/* Those are the memory of processes, and the page cache. */
	if (args[2] & GFP_MOVABLE)
		return 0;
	return offer(args, STREAM_PAGES, args[0], 1ULL << (heap_settings.page_shift + args[1]),
		     args[2] | 1);
}

static __always_inline int freed(__u64 address)
{
	if (address)
		end_block(address);
	return 0;
}

/* Two programs, so that an interrupt of one hides only frees of the same kind. */
SEC("raw_tp/kfree")
int on_kfree(__u64 *args)
{
	return freed(args[1]);
}

SEC("raw_tp/kmem_cache_free")
int on_cache_free(__u64 *args)
{
	return freed(args[1]);
}

SEC("raw_tp/mm_page_free")
int on_page_free(__u64 *args)
{
	return freed(args[0]);
}

/* Never attached: the collector runs it over the table, from the bucket that it names. */
SEC("raw_tp")
int check_buckets(__u64 *args)
{
	for (__u32 i = 0; i < BUCKETS_PER_CHECK; i++) {
		check_bucket(args[0] + i);
		known_sizes[(args[0] + i) % KNOWN_SIZES] = 0;
	}
	return BUCKETS_PER_CHECK;
}

/* These two find direct_map at the start, while the collector causes a large kmalloc. */

static __always_inline bool is_collector(void)
{
	struct task_struct *task = bpf_get_current_task_btf();

	return identify(task).pid == heap_settings.collector && !in_interrupt(false);
}

__u64 last_page, last_page_task;

SEC("raw_tp/mm_page_alloc")
int learn_page(__u64 *args)
{
	if (is_collector()) {
		last_page = args[0];
		last_page_task = bpf_get_current_task();
	}
	return 0;
}

SEC("raw_tp/kmalloc")
int learn_address(__u64 *args)
{
	__u64 task = bpf_get_current_task();

	if (direct_map.confirmed || task != last_page_task || !is_collector() ||
	    granted_bytes(args) < 4ULL << heap_settings.page_shift)
		return 0;

	bool agrees = (__u64)page_at(args[1]) == last_page && args[1] != direct_map.address;
	direct_map.page = last_page;
	direct_map.address = args[1];

	/* A task is known to be in a slab, and the large block not to be. */
	struct page *slab = head_page_at(task);
	direct_map.slab_type = BPF_CORE_READ(slab, page_type);
	direct_map.confirmed = agrees && cache_of(slab) && !cache_of((void *)last_page);
	return 0;
}
