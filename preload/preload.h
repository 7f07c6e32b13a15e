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

/* Starts the next gap. Returns the bytes that the block stands for, or 0 to pass it over. */
size_t draw(size_t size);

/* pace.c: how many samples a thread can afford. */

/* Returns by how many doublings the least weight of a sample now exceeds the mean gap. */
int pace_doublings(void);
/* Counts a sample against the thread. */
void charge_sample(void);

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
	return UNLIKELY(atomic_load_explicit(count_near(block), memory_order_relaxed));
}

bool is_traced(void);
/* Announces a block, unless it is NULL or its weight is 0. Returns the block. */
void *record(void *block, size_t size, size_t weight);
/* Announces the end of a block if it was sampled. It must come before the block is freed. */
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
		size_t weight = draw(size);                                                        \
		return weight ? record(call, size, weight) : call;                                 \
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
