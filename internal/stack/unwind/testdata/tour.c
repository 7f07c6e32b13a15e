/* Passes once through each kind of frame that unwinders get wrong. */
#include <alloca.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

volatile int sink = 40;

KEEP static void read_clock(void)
{
	struct timespec now;

	/* Single-stepped, clock_gettime would retry for ever. */
	clock_getres(CLOCK_MONOTONIC, &now);
}

KEEP static void on_signal(int number)
{
	read_clock();
	sink += number;
}

KEEP static void realigned(void)
{
	char aligned[128] __attribute__((aligned(64)));
	char *sized = alloca(sink);

	memset(sized, 1, sink);
	__asm__ volatile("" : : "r"(aligned), "r"(sized) : "memory");
	raise(SIGUSR1);
	sink++;
}

KEEP static void deep(int levels)
{
	volatile char pad[16 << 10];

	pad[0] = 1;
	if (levels)
		deep(levels - 1);
	else
		realigned();
	sink += pad[0];
}

KEEP __attribute__((noreturn)) static void ends_in_a_call(void)
{
	_exit(0);
}

int main(void)
{
	signal(SIGUSR1, on_signal);
	deep(4);
	if (vfork() == 0)
		_exit(0);
	ends_in_a_call();
}
