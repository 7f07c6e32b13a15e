/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads the kernel's own state: what a page is used for. */
#pragma once

#include "kernel.h"

struct kernel_heap_knobs {
	__u64 sample_bytes;
	__u32 bucket_mask;
	__u32 page_shift;
	__u32 collector; /* Its pid. */
	__u32 size_argument; /* Where the kmalloc tracepoint has the bytes granted. */
	bool whole_host, user_stacks;
	__u8 unused[6];
};
const volatile struct kernel_heap_knobs heap_settings;

#define GFP_MOVABLE 0x08
#define GFP_RECLAIMABLE 0x10
#define MAX_PAGE_ORDER 10

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kmem_cache {
	unsigned int size;
	unsigned int allocflags;
};

struct page {
	unsigned int page_type;
	atomic_t _refcount;
	struct kmem_cache *slab_cache; /* Before Linux 5.17. */
};

struct slab {
	struct kmem_cache *slab_cache;
};

#pragma clang attribute pop

enum pageflags {
	PG_lru,
	PG_slab
};

enum pagetype {
	PGTY_buddy
};

/*
 * A page and its address, from which those of all others follow. The kernel's own
 * variables for this cannot be found without CONFIG_KALLSYMS_ALL.
 */
struct anchor {
	__u64 page, address;
	__u32 slab_type; /* The page_type of a slab. */
	__u32 confirmed;
};
struct anchor direct_map;

/* The first two words of struct page keep their meaning, but not their names and types. */
struct page_words {
	__u64 flags;
	__u64 head; /* Odd in the later pages of a compound page. */
};

static __always_inline struct page_words words_of(struct page *page)
{
	struct page_words words;

	bpf_probe_read_kernel(&words, sizeof(words), page);
	return words;
}

static __always_inline struct page *page_at(__u64 address)
{
	__s64 pages = (__s64)(address - direct_map.address) >> heap_settings.page_shift;

	return (void *)(direct_map.page + pages * bpf_core_type_size(struct page));
}

/* Compound pages are aligned to their size, so the link to the head need not be decoded. */
static __always_inline struct page *head_page_at(__u64 address)
{
	struct page *page = NULL;

	for (__u32 order = 0; order <= MAX_PAGE_ORDER; order++) {
		page = page_at(address & -1ULL << (heap_settings.page_shift + order));
		if (!(words_of(page).head & 1))
			break;
	}
	return page;
}

/* Returns the cache that a head page is a slab of, or NULL. */
static __always_inline struct kmem_cache *cache_of(struct page *page)
{
	if (bpf_core_enum_value_exists(enum pageflags, PG_slab)) {
		if (!(words_of(page).flags >> bpf_core_enum_value(enum pageflags, PG_slab) & 1))
			return NULL;
	} else if (BPF_CORE_READ(page, page_type) != direct_map.slab_type) {
		return NULL;
	}
	if (bpf_core_field_exists(page->slab_cache))
		return BPF_CORE_READ(page, slab_cache);
	return BPF_CORE_READ((struct slab *)page, slab_cache);
}

/* Reports whether a page is held by the kernel, other than as a slab or as a process's memory. */
static __always_inline bool is_kernel_page(struct page *page)
{
	struct page_words words = words_of(page);

	if (words.head & 1 || words.flags >> bpf_core_enum_value(enum pageflags, PG_lru) & 1 ||
	    cache_of(page))
		return false;
	if (BPF_CORE_READ(page, _refcount.counter))
		return true;
	if (!bpf_core_enum_value_exists(enum pagetype, PGTY_buddy))
		return false;

	/* A page that has a type, such as a large kmalloc, may do without references. */
	__u8 type = BPF_CORE_READ(page, page_type) >> 24;
	return type != 0xff && type != bpf_core_enum_value(enum pagetype, PGTY_buddy);
}
