/*
 * A 32-bit program without a C library. It has an allocator and USDT heap probes of its
 * own, so that there is something to get wrong.
 */

/* The same on i386 and on arm. Each means another call to a 64-bit program. */
enum {
	EXIT = 1,
	READ = 3,
	WRITE = 4,
	CLOSE = 6,
	PIPE = 42,
	NANOSLEEP = 162
};

static long call(long number, long a, long b, long c)
{
#ifdef __i386__
	__asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "memory");
	return number;
#else
	register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
	register long r7 __asm__("r7") = number;

	__asm__ volatile("svc 0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r7) : "memory");
	return r0;
#endif
}

#define PROBE(name, arguments)                                                                     \
	__asm__ volatile("1: nop\n"                                                                \
			 ".pushsection .note.stapsdt, \"\", %note\n"                               \
			 ".4byte 8, 3f - 2f, 3\n"                                                  \
			 ".asciz \"stapsdt\"\n"                                                    \
			 "2: .4byte 1b, 0, 0\n"                                                    \
			 ".asciz \"ddheap\", \"" name "\", \"" arguments "\"\n"                    \
			 "3: .balign 4\n"                                                          \
			 ".popsection")

static char arena[4096];

__attribute__((noinline)) void *malloc(unsigned long size)
{
	PROBE("alloc", "4@$4096 4@$100 4@$100");
	return size <= sizeof(arena) ? arena : 0;
}

__attribute__((noinline)) void free(void *block)
{
	PROBE("free", "4@$4096");
}

static void checkpoint(const char *line, long length)
{
	char byte;

	call(WRITE, 1, (long)line, length);
	if (call(READ, 0, (long)&byte, 1) != 1)
		call(EXIT, 0, 0, 0);
}

/* Each step makes ten rounds. */
void _start(void)
{
	static const long pause[] = {0, 2000000};
	int ends[2];

	for (checkpoint("ready\n", 6);; checkpoint("step\n", 5)) {
		for (int round = 0; round < 10; round++) {
			void *block = malloc(100);

			if (call(PIPE, (long)ends, 0, 0) ||
			    call(WRITE, ends[1], (long)block, 100) != 100)
				call(EXIT, 1, 0, 0);
			free(block);
			call(CLOSE, ends[0], 0, 0);
			call(CLOSE, ends[1], 0, 0);
			call(CLOSE, -1, 0, 0);
			call(NANOSLEEP, (long)pause, 0, 0);
			for (volatile int turn = 0; turn < 1000000; turn++)
				;
		}
	}
}
