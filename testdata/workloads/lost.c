/*
 * Has blocks in each state that a leak checker knows. Each kind has a size of its own, which
 * glibc does not round. It exits at a checkpoint when its input ends.
 */
#include "workload.h"
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define EACH for (int i = 0; i < 100; i++)

static void *reachable[100], *interior[100];
static uintptr_t disguised[200];

SITE static void **make(size_t size)
{
	return memset(malloc(size), 0, size);
}

SITE static void lose_directly(void)
{
	EACH KEEP(make(104));
}

SITE static void lose_with_children(void)
{
	EACH make(136)[3] = make(168);
}

SITE static void lose_rings(void)
{
	EACH
	{
		void **first = make(200), **second = make(200);

		first[2] = second, second[2] = first;
	}
}

SITE static void lose_by_freeing_the_owner(void)
{
	void **owners[100];

	EACH(owners[i] = make(520))[40] = make(264);
	EACH free(owners[i]);
}

SITE static void lose_a_large_block(void)
{
	make((1 << 20) - 16)[0] = make(328);
}

SITE static void keep(void)
{
	EACH
	{
		reachable[i] = make(392);
		((void **)reachable[i])[5] = make(456);
		interior[i] = (char *)make(584) + 33;
	}
}

/* Old pointers on the stack and in registers would hide a block. */
SITE static void wipe(void)
{
	char frames[16384];

	memset(frames, 0, sizeof(frames));
	KEEP(frames);
	free(make(1000));
}

static void states(long unused)
{
	lose_directly();
	lose_with_children();
	lose_rings();
	lose_by_freeing_the_owner();
	lose_a_large_block();
	keep();
	wipe();
}

static void hidden(long unused)
{
	void **mapped =
		mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void **shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct epoll_event event = {EPOLLIN, {.ptr = make(104)}};

	CHECK(!epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, STDIN_FILENO, &event));
	event.data.ptr = NULL;
	KEEP(&event);
	EACH
	{
		disguised[i] = (uintptr_t)make(136) | 0xfff9ULL << 48 | 3;
		disguised[100 + i] = ~(uintptr_t)make(168);
		mapped[i] = make(200);
		shared[i] = make(264);
	}
	KEEP(disguised);
	CHECK(!mprotect(mapped, 4096, PROT_READ));
	wipe();
}

static void swapped(long unused)
{
	void **mapped =
		mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	EACH mapped[i] = make(200);
	CHECK(!madvise(mapped, 4096, MADV_PAGEOUT));
	wipe();
}

SITE static uintptr_t make_scrambled(void)
{
	return (uintptr_t)make(584) ^ 0x5a5a5a5a5a5a5a5a;
}

static void *spin_with_block(void *is_ready)
{
	uintptr_t block = make_scrambled();

	wipe();
	KEEP(block);
	for (block ^= 0x5a5a5a5a5a5a5a5a;; *(volatile int *)is_ready = 1)
		KEEP(block);
	return NULL;
}

static void in_register(long unused)
{
	static volatile int is_ready;
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, spin_with_block, (void *)&is_ready));
	while (!is_ready)
		usleep(1000);
}

/* Frees 20 MiB that small blocks keep from being given back. */
static void fragments(long unused)
{
	static void *large[5120], *small[5120];

	for (size_t i = 0; i < COUNT(large); i++)
		large[i] = make(4088), small[i] = make(24);
	for (size_t i = 0; i < COUNT(large); i++)
		free(large[i]);
	KEEP(small);
}

/* Its child shares all its pages. */
static void family(long unused)
{
	static void *many[20000];
	pid_t child;

	for (size_t i = 0; i < COUNT(many); i++)
		many[i] = make(392);
	KEEP(many);
	KEEP(malloc(64 << 20));
	if (!(child = fork())) {
		for (pid_t parent = getppid(); getppid() == parent;)
			sleep(1);
		_exit(0);
	}
	checkpoint("%d", child);
}

static void crash(long unused)
{
	states(0);
	usleep(300000);
	raise(SIGKILL);
}

/* The child's exit must neither be held nor use up the hold. */
static void with_vfork(long unused)
{
	states(0);
	if (!vfork())
		_exit(0);
	wait(NULL);
	exit(7);
}

static const struct scenario scenarios[] = {
	{"states", states},	      {"hidden", hidden},	{"swapped", swapped},
	{"family", family},	      {"crash", crash},		{"vfork", with_vfork},
	{"in_register", in_register}, {"fragments", fragments},
};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
	KEEP(reachable);
	KEEP(interior);
}
