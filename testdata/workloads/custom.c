/* An allocator of the program's own, and programs that return probes would kill. */
#include "workload.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

static char arena[1 << 16];
static size_t used;
static ucontext_t first, second;
static ucontext_t *current, *other;

/* Like a fiber-aware lock, it may run another fiber before it returns. */
SITE void *my_malloc(size_t size)
{
	if (current) {
		ucontext_t *from = current;

		current = other, other = from;
		swapcontext(from, current);
	}
	used += size;
	return arena + used - size;
}

SITE void my_free(void *block)
{
	KEEP(block);
}

SITE static void prefixed(long unused)
{
	KEEP(my_malloc(300));
	my_free(my_malloc(40));
}

static void fiber(void)
{
	for (;;)
		my_free(my_malloc(16));
}

static void fibers(long unused)
{
	static char stack[1 << 16];

	getcontext(&second);
	second.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
	makecontext(&second, fiber, 0);
	current = &first, other = &second;
	for (int i = 0; i < 100; i++)
		my_free(my_malloc(16));
	current = NULL;
	prefixed(0);
}

#define ALLOW(name)                                                                                \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1),                                     \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

SITE static void filtered(long unused)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		ALLOW(read),
		ALLOW(write),
		ALLOW(brk),
		ALLOW(getrandom),
		ALLOW(exit_group),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};

	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		     &(struct sock_fprog){COUNT(rules), rules}));
	KEEP(malloc(555));
}

static const struct scenario scenarios[] = {
	{"prefixed", prefixed}, {"fibers", fibers}, {"filtered", filtered}};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
