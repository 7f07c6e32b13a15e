/* Declares USDT probes, in the notes that SystemTap defined. Every argument is 64 bits. */
#pragma once

#include <stdint.h>

/* A tracer raises the semaphore while it is attached. */
#define SEMAPHORE(name)                                                                            \
	__attribute__((section(".probes"), visibility("hidden"), used)) volatile uint16_t name

/* descriptors is the assembler's text for the arguments, and the rest are its operands. */
#define PROBE(provider, name, semaphore, descriptors, ...)                                         \
	__asm__ volatile("7001: nop\n"                                                             \
			 ".ifndef _.stapsdt.base\n"                                                \
			 ".pushsection .stapsdt.base, \"aG\", %%progbits, .stapsdt.base, comdat\n" \
			 ".weak _.stapsdt.base\n"                                                  \
			 ".hidden _.stapsdt.base\n"                                                \
			 "_.stapsdt.base: .byte 0\n"                                               \
			 ".popsection\n"                                                           \
			 ".endif\n"                                                                \
			 ".pushsection .note.stapsdt, \"\", %%note\n"                              \
			 ".balign 4\n"                                                             \
			 ".4byte 8, 7003f - 7002f, 3\n"                                            \
			 ".asciz \"stapsdt\"\n"                                                    \
			 "7002: .8byte 7001b, _.stapsdt.base, " #semaphore "\n"                    \
			 ".asciz \"" provider "\", \"" name "\", \"" descriptors "\"\n"            \
			 "7003: .balign 4\n"                                                       \
			 ".popsection"                                                             \
			 :                                                                         \
			 : __VA_ARGS__                                                             \
			 : "memory")
