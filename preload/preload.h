/*
 * libebpfprof.so samples allocations by bytes, and announces the sampled blocks by
 * USDT probes. This is what its parts share.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
/* Keeps the rare case out of a function, whose common case then needs no frame. */
#define RARE __attribute__((noinline, cold))
/* Symbols are looked up at the start, since dlsym takes a lock and resets dlerror. */
#define AT_LOAD __attribute__((constructor))
#define MILLISECOND 1000000LL
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* The other models call into the loader, which may allocate. */
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))

#pragma GCC visibility push(hidden)

/* next.c: the allocator that comes after this library. */

struct allocator {
	void *(*malloc)(size_t);
	void (*free)(void *);
	void *(*calloc)(size_t, size_t);
	void *(*realloc)(void *, size_t);
	int (*posix_memalign)(void **, size_t, size_t);
	void *(*aligned_alloc)(size_t, size_t);
	void *(*memalign)(size_t, size_t);
	void *(*valloc)(size_t);
	void *(*pvalloc)(size_t);
};

/* free can always be called, and the rest once find_next has succeeded. */
extern struct allocator next;
/* Fails only for an allocation that the search itself makes. */
bool find_next(void);
/* Returns the next definition of a symbol, or NULL. */
void *find_optional(const char *name);

/* sampler.c: which blocks to sample. */

/* It is 0 in a new thread, so passing is_due means that next is known. */
extern PER_THREAD size_t bytes_to_sample;

/* Counts an allocation. If it is due, draw must follow. */
static inline bool is_due(size_t size)
{
#ifdef __x86_64__
	bool due;

	/* Compilers make four instructions of this. */
	__asm__("sub %2, %0" : "+m"(bytes_to_sample), "=@ccbe"(due) : "r"(size));
#else
	bool due = size >= bytes_to_sample;

	bytes_to_sample -= size;
#endif
	if (UNLIKELY(due))
		bytes_to_sample = 0;
	return UNLIKELY(due);
}

/* What becomes of a block. With neither field set, it is passed over. */
struct sample {
	/* The bytes that it stands for, or 0 if it is not to be announced. */
	size_t weight;
	/* The site that is to hear of its free, or 0. */
	uint16_t site;
};

static inline bool is_taken(struct sample sample)
{
	return sample.weight || sample.site;
}

/* Tells calls apart without unwinding. The depth of the stack splits a wrapper by its callers. */
#define CALLER                                                                                     \
	((uintptr_t)__builtin_return_address(0) << 16 |                                            \
	 (uint16_t)(uintptr_t)__builtin_frame_address(0))

/* Starts the next gap, and decides on the block that ended the last. */
struct sample draw(size_t size, uintptr_t caller);

/* pace.c: how many samples a thread can afford to announce. */

int64_t coarse_now(void);
/* Returns by how many doublings the least weight of a sample now exceeds the mean gap. */
int pace_doublings(bool brief);
/* Counts an announcement against the thread. */
void charge_sample(bool brief);

/* sites.c: where blocks come from that are soon freed. */

#define SITE_BITS 11

/* Never returns 0. Callers may share a site. */
uint16_t site_of(uintptr_t caller);
/* Reports whether none of the site's samples is live, and the last ones went quickly. */
bool is_brief(uint16_t site);
void site_allocated(uint16_t site);
void site_freed(uint16_t site);

/* blocks.c: the sampled blocks that are live. */

#define STRETCH_BITS 10
#define STRETCHES (1 << (32 - STRETCH_BITS))

/*
 * How many sampled blocks start in each KiB, modulo 4 GiB. Indexing by address and
 * not by a hash keeps the counts of a program's busy blocks in a few cache lines.
 */
extern _Atomic uint8_t stretch_counts[STRETCHES];

static inline _Atomic uint8_t *count_near(const void *block)
{
	return &stretch_counts[(uint32_t)(uintptr_t)block >> STRETCH_BITS];
}

static inline bool may_be_sampled(const void *block)
{
#ifdef __x86_64__
	bool any;

	/* Compilers load an atomic before they test it. */
	__asm__ volatile("cmpb $0, %1" : "=@ccne"(any) : "m"(*(uint8_t *)count_near(block)));
	return UNLIKELY(any);
#else
	return UNLIKELY(atomic_load_explicit(count_near(block), memory_order_relaxed));
#endif
}

bool is_traced(void);
/* Keeps a block that is taken, and announces it if it has a weight. Returns the block. */
void *record(void *block, size_t size, struct sample sample);
/* Announces the end of a block that was announced. It must come before the block is freed. */
void forget(void *block);

/* These go around a call that frees the block only if it succeeds. */
typedef _Atomic uintptr_t entry;
entry *begin_resize(void *block);
void end_resize(entry *held, void *block, bool succeeded);

#pragma GCC visibility pop

/* Each defines name to pass its call on: after counting size, or after forgetting block. */
#define ALLOCATES(name, parameters, arguments, size, call)                                         \
	RARE static void *due_##name parameters                                                    \
	{                                                                                          \
		if (!find_next())                                                                  \
			return NULL;                                                               \
		struct sample sample = draw(size, CALLER);                                         \
		return is_taken(sample) ? record(call, size, sample) : call;                       \
	}                                                                                          \
	EXPORT void *name parameters                                                               \
	{                                                                                          \
		return is_due(size) ? due_##name arguments : call;                                 \
	}

#define FREES(name, parameters, arguments, call)                                                   \
	RARE static void checked_##name parameters                                                 \
	{                                                                                          \
		forget(block);                                                                     \
		call;                                                                              \
	}                                                                                          \
	EXPORT void name parameters                                                                \
	{                                                                                          \
		if (may_be_sampled(block))                                                         \
			checked_##name arguments;                                                  \
		else                                                                               \
			call;                                                                      \
	}
