/*
 * Stand-ins for allocators of which no build is packaged: mimalloc as a Rust program keeps it,
 * without mi_malloc, and Google's tcmalloc. Each size is a bit of its own.
 */
#include <new>

#include "workload.h"

enum class __hot_cold_t : uint8_t {
};

struct sized_block {
	void *block;
	size_t size;
};

/* Nothing is ever given back. */
static void *take(size_t size)
{
	alignas(64) static char arena[1 << 20];
	static size_t used;
	char *block = arena + used;

	used += (size + 64) & ~63UL;
	CHECK(used <= sizeof(arena));
	return block;
}

#define ALLOCATES(declaration)                                                                     \
	SITE declaration                                                                           \
	{                                                                                          \
		return take(size);                                                                 \
	}
#define TELLS_SIZE(declaration)                                                                    \
	SITE sized_block declaration                                                               \
	{                                                                                          \
		return {take(size), size + 8};                                                     \
	}
#define FREES(declaration)                                                                         \
	SITE void declaration                                                                      \
	{                                                                                          \
		KEEP(block);                                                                       \
	}

extern "C" {
ALLOCATES(void *mi_malloc_aligned(size_t size, size_t))
ALLOCATES(void *mi_zalloc_aligned(size_t size, size_t))
ALLOCATES(void *mi_realloc_aligned(void *, size_t size, size_t))
FREES(mi_free(void *block))

ALLOCATES(void *malloc(size_t size) noexcept)
FREES(free(void *block) noexcept)
TELLS_SIZE(__size_returning_new(size_t size))
TELLS_SIZE(__size_returning_new_aligned_hot_cold(size_t size, std::align_val_t, __hot_cold_t))
TELLS_SIZE(tcmalloc_size_returning_operator_new_nothrow(size_t size))
}

ALLOCATES(void *operator new(size_t size, __hot_cold_t))
ALLOCATES(void *operator new[](size_t size, const std::nothrow_t &, __hot_cold_t) noexcept)
ALLOCATES(void *operator new(size_t size, std::align_val_t, __hot_cold_t))
ALLOCATES(void *operator new[](size_t size, std::align_val_t, const std::nothrow_t &,
			       __hot_cold_t) noexcept)
FREES(operator delete(void *block) noexcept)
FREES(operator delete(void *block, size_t) noexcept)

SITE static void aligned_only(long)
{
	KEEP(mi_zalloc_aligned(1 << 4, 16));
	KEEP(mi_realloc_aligned(mi_malloc_aligned(1 << 5, 16), 1 << 6, 16));
	mi_free(mi_malloc_aligned(1 << 7, 16));
}

SITE static void hinted(long)
{
	const std::align_val_t alignment{64};
	const __hot_cold_t cold{};

	KEEP(__size_returning_new(1 << 4).block);
	KEEP(__size_returning_new_aligned_hot_cold(1 << 5, alignment, cold).block);
	KEEP(operator new(1 << 6, cold));
	KEEP(operator new[](1 << 7, std::nothrow, cold));
	KEEP(operator new(1 << 8, alignment, cold));
	KEEP(operator new[](1 << 9, alignment, std::nothrow, cold));

	sized_block brief = tcmalloc_size_returning_operator_new_nothrow(1 << 10);
	operator delete(brief.block, brief.size);
}

static const struct scenario scenarios[] = {{"aligned_only", aligned_only}, {"hinted", hinted}};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
