// Leaks that do not come from malloc.
#include "service.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define PIECE (64 * KIB)
#define TICKS_PER_PIECE 8

static int shared_file;

static void use_mapping(void *mapping)
{
	if (mapping == MAP_FAILED)
		abort();
	fill(mapping, PIECE);
	leaked[0] += PIECE;
}

SITE static void map_scratch(long now)
{
	if (now % TICKS_PER_PIECE == 0)
		use_mapping(mmap(NULL, PIECE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
				 -1, 0));
}

static void open_shared_file(void)
{
	shared_file = open("/dev/shm", O_TMPFILE | O_RDWR, 0600);
	if (shared_file < 0)
		abort();
}

SITE static void map_segment(long now)
{
	if (now % TICKS_PER_PIECE)
		return;
	if (ftruncate(shared_file, leaked[0] + PIECE))
		abort();
	use_mapping(mmap(NULL, PIECE, PROT_READ | PROT_WRITE, MAP_SHARED, shared_file, leaked[0]));
}

static void *run_task(void *unused)
{
	// glibc gives back the frames of a thread that ends, but not its thread-local storage.
	static __thread uint64_t scratch[PIECE / sizeof(uint64_t)];

	fill(scratch, sizeof(scratch));
	return NULL;
}

// The thread ends, but is never joined, so its stack stays.
SITE static void start_task(long now)
{
	pthread_t thread;

	if (now % TICKS_PER_PIECE)
		return;
	if (pthread_create(&thread, NULL, run_task, NULL))
		abort();
	leaked[0] += PIECE;
}

static void allow_many_descriptors(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

static void write_piece(int descriptor, size_t size)
{
	static const char piece[PIECE];

	if (write(descriptor, piece, size) < 0)
		abort();
	leaked[0] += size;
}

static void open_pipe(long now)
{
	int ends[2];

	if (now % TICKS_PER_PIECE == 0 && pipe2(ends, O_NONBLOCK) == 0)
		write_piece(ends[1], PIECE / 2);
}

static void write_to_tmpfs(long now)
{
	if (now % (TICKS_PER_PIECE / 2) == 0)
		write_piece(shared_file, PIECE);
}

const struct pattern patterns[] = {
	{"anonymous", map_scratch},
	{"shared", map_segment, open_shared_file},
	{"threads", start_task},
	{"pipes", open_pipe, allow_many_descriptors},
	{"tmpfs", write_to_tmpfs, open_shared_file},
	{NULL},
};
