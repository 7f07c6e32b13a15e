/* Only passes calls on to the next allocator, which is the least that a preloaded sampler does. */
#include <dlfcn.h>
#include <stddef.h>

#define PASS(type, name, parameters, arguments)                                                    \
	static type first_##name parameters;                                                       \
	static type(*next_##name) parameters = first_##name;                                       \
	static type first_##name parameters                                                        \
	{                                                                                          \
		next_##name = dlsym(RTLD_NEXT, #name);                                             \
		return next_##name arguments;                                                      \
	}                                                                                          \
	type name parameters                                                                       \
	{                                                                                          \
		return next_##name arguments;                                                      \
	}

/* clang-format off */
PASS(void *, malloc, (size_t size), (size))
PASS(void *, calloc, (size_t count, size_t size), (count, size))
PASS(void *, realloc, (void *block, size_t size), (block, size))
PASS(void, free, (void *block), (block))
/* clang-format on */
