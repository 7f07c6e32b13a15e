/*
 * Grows in one way, by the same amount at each checkpoint.
 *
 * Usage: regions SCENARIO KIB_PER_STEP
 */
#include "pages.h"
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/shm.h>

#define PIECE (256 << 10)
#define POOL (256 << 20)

static long step_bytes, steps;

/* Runs its body once for each checkpoint, for ever. */
#define EACH_STEP(kib)                                                                             \
	for (step_bytes = (kib) << 10;; steps++, checkpoint("%ld", steps * step_bytes))

SITE static void *keep_small_blocks(void *unused)
{
	for (long made = 0; made < step_bytes; made += 1024)
		KEEP(touch(malloc(1008), 1));
	return NULL;
}

static void small_blocks(long kib)
{
	EACH_STEP (kib)
		keep_small_blocks(NULL);
}

static void thread_arena(long kib)
{
	pthread_t thread;

	EACH_STEP (kib)
		CHECK(!pthread_create(&thread, NULL, keep_small_blocks, NULL) &&
		      !pthread_join(thread, NULL));
}

SITE static void keep_large_block(void)
{
	KEEP(touch(malloc(PIECE - 64), PIECE - 64));
}

static void large_blocks(long kib)
{
	EACH_STEP (kib)
		for (long made = 0; made < step_bytes; made += PIECE)
			keep_large_block();
}

SITE static void keep_mapping(void)
{
	touch(MAP(PIECE, MAP_PRIVATE), PIECE);
}

static void mappings(long kib)
{
	EACH_STEP (kib)
		for (long made = 0; made < step_bytes; made += PIECE)
			keep_mapping();
}

/* The kernel merges these into one mapping. */
static void blocks_among_mappings(long kib)
{
	EACH_STEP (kib)
		for (long made = 0; made < step_bytes; made += 2 * PIECE) {
			keep_large_block();
			keep_mapping();
		}
}

SITE static void brief_mapping(void)
{
	CHECK(!munmap(touch(MAP(PAGE, MAP_PRIVATE), PAGE), PAGE));
}

/* Too many calls to send them all, and too many allocations for full tracing. */
static void mappings_while_busy(long kib)
{
	EACH_STEP (kib)
		for (long made = 0; made < step_bytes; made += PIECE) {
			keep_mapping();
			for (int i = 0; i < 500; i++) {
				brief_mapping();
				for (int j = 0; j < 10; j++)
					free(touch(malloc(100), 1));
			}
		}
}

SITE static void *enlarge(void *buffer, size_t from, size_t to)
{
	return touch(mremap(buffer, from, to, MREMAP_MAYMOVE), to);
}

static void remapping(long kib)
{
	void *buffer = MAP(PAGE, MAP_PRIVATE);

	EACH_STEP (kib)
		buffer =
			enlarge(buffer, PAGE + steps * step_bytes, PAGE + (steps + 1) * step_bytes);
}

/* A full pool of mappings, whose oldest is replaced. It is filled in the first step. */
static void rotating(long kib)
{
	void *pool[64] = {0};
	size_t next = 0;

	EACH_STEP (kib)
		for (long made = 0; made < step_bytes || next < COUNT(pool);
		     made += PIECE, next++) {
			void **slot = &pool[next % COUNT(pool)];

			CHECK(!*slot || !munmap(*slot, PIECE));
			*slot = touch(MAP(PIECE, MAP_PRIVATE), PIECE);
		}
}

SITE static void keep_shared(int file, off_t at)
{
	CHECK(!ftruncate(file, at + PIECE));
	touch(mmap(NULL, PIECE, PROT_READ | PROT_WRITE, MAP_SHARED, file, at), PIECE);
}

static void memfd(long kib)
{
	int file = memfd_create("regions", 0);

	EACH_STEP (kib)
		for (long made = 0; made < step_bytes; made += PIECE)
			keep_shared(file, steps * step_bytes + made);
}

SITE static void keep_segment(void)
{
	int id = shmget(IPC_PRIVATE, step_bytes, 0600);
	void *segment = shmat(id, NULL, 0);

	CHECK(!shmctl(id, IPC_RMID, NULL));
	touch(segment, step_bytes);
}

static void segments(long kib)
{
	EACH_STEP (kib)
		keep_segment();
}

static int finished[2];

/* With the thread's own record, this takes PIECE. */
static void *use_stack(void *stays)
{
	char frame[PIECE - 2 * PAGE];

	KEEP(touch(frame, sizeof(frame)));
	/* Before Linux 6.2, this makes the thread hand in its count of pages. */
	CHECK(!madvise((void *)(((uintptr_t)frame + PAGE) & -PAGE), PAGE, MADV_DONTNEED));
	CHECK(write(finished[1], "", 1) == 1);
	while (stays)
		pause();
	return NULL;
}

SITE static void start_thread(void *stays)
{
	pthread_attr_t attributes;
	pthread_t thread;
	char byte;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 8 << 20);
	CHECK(!pthread_create(&thread, &attributes, use_stack, stays));
	CHECK(read(finished[0], &byte, 1) == 1);
}

static void threads(long kib)
{
	CHECK(!pipe(finished));
	EACH_STEP (kib)
		for (long made = 0; made < step_bytes; made += PIECE)
			start_thread(finished);
}

/* glibc gives back most of a stack when its thread ends. The top 24 KiB or so stay. */
static void unjoined(long kib)
{
	CHECK(!pipe(finished));
	EACH_STEP (kib)
		for (long made = 0; made < step_bytes; made += 24 << 10)
			start_thread(NULL);
}

static void global_array(long kib)
{
	static char array[POOL];

	EACH_STEP (kib)
		touch(array + steps * step_bytes, step_bytes);
}

static void fill(size_t size, int flags, size_t stride, long kib)
{
	char *pool = MAP(size, flags);

	CHECK(pool != MAP_FAILED);
	madvise(pool, size, MADV_NOHUGEPAGE);
	EACH_STEP (kib)
		touch(pool + steps * stride, step_bytes);
}

static void pool(long kib)
{
	fill(POOL, MAP_PRIVATE, kib << 10, kib);
}

static void shared_pool(long kib)
{
	fill(POOL, MAP_SHARED, kib << 10, kib);
}

/* A buffer of fixed size fills, while four times as much is lost in small blocks. */
static void leak_beside_buffer(long kib)
{
	char *buffer = malloc(POOL);

	EACH_STEP (kib) {
		touch(buffer + steps * step_bytes / 4, step_bytes / 4);
		keep_small_blocks(NULL);
	}
}

/* A vector, which doubles its room whenever that is used up. */
static void doubling(long kib)
{
	char *items = NULL;
	long room = 0;

	EACH_STEP (kib) {
		if ((steps + 1) * step_bytes > room)
			items = realloc(items, room = room ? 2 * room : step_bytes);
		touch(items + steps * step_bytes, step_bytes);
	}
}

static void terabyte(long kib)
{
	fill(1UL << 40, MAP_PRIVATE | MAP_NORESERVE, 7UL << 30, kib);
}

/* Pages that are only read all share one page of zeroes, which takes no memory. */
static void zeroes(long kib)
{
	volatile char *read_only = MAP(POOL, MAP_PRIVATE);

	for (size_t at = 0; at < POOL; at += PAGE)
		KEEP(read_only[at]);
	small_blocks(kib);
}

static void many_mappings(long kib)
{
	for (int i = 0; i < 32000; i++)
		CHECK(!mprotect(touch(MAP(2 * PAGE, MAP_PRIVATE), 1) + PAGE, PAGE, PROT_READ));
	small_blocks(kib);
}

/* Frees all but one in a hundred of its blocks, which keep the heap from shrinking. */
static void fragments(long kib)
{
	static void *blocks[1 << 16];
	long count = (kib << 10) / 4000;

	for (long i = 0; i < count; i++)
		blocks[i] = touch(malloc(4000), 4000);
	for (long i = 0; i < count; i++)
		if (i % 100 != 99)
			free(blocks[i]);
	EACH_STEP (0L) {
	}
}

/* The argument is the pipes of a step. It holds more descriptors of another kind. */
static void pipes(long count)
{
	int ends[2];

	for (int i = 0; i < 300; i++)
		CHECK(open("/dev/null", O_RDONLY) >= 0);
	EACH_STEP (0L)
		for (long i = 0; i < count; i++)
			CHECK(!pipe(ends));
}

static void tmpfs_file(long kib)
{
	static char piece[PIECE];
	int file = memfd_create("regions", 0);

	EACH_STEP (kib)
		for (long made = 0; made < step_bytes; made += PIECE)
			CHECK(write(file, piece, PIECE) == PIECE);
}

/* Grows without checkpoints, by so much every 10 ms. */
static void runaway(long kib)
{
	for (;; usleep(10000))
		for (long made = 0; made < kib << 10; made += PIECE)
			keep_mapping();
}

static void killed(long number)
{
	raise(number);
}

/* Where the program's files are on tmpfs, their pages are shared memory, which is not to grow
 * later. */
static int read_code(struct dl_phdr_info *file, size_t size, void *unused)
{
	for (const ElfW(Phdr) *p = file->dlpi_phdr; p < file->dlpi_phdr + file->dlpi_phnum; p++)
		for (size_t at = 0; p->p_type == PT_LOAD && at < p->p_filesz; at += PAGE)
			KEEP(*(volatile char *)(file->dlpi_addr + p->p_vaddr + at));
	return 0;
}

/* Before Linux 6.2 a thread adds its pages to the process's counts only at every 64th fault. */
static void hand_in_counts(void)
{
	char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (int i = 0; i < 70; i++) {
		*(volatile char *)page = 1;
		CHECK(!madvise(page, PAGE, MADV_DONTNEED));
	}
	CHECK(!munmap(page, PAGE));
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		{"small_blocks", small_blocks},
		{"thread_arena", thread_arena},
		{"large_blocks", large_blocks},
		{"mappings", mappings},
		{"blocks_among_mappings", blocks_among_mappings},
		{"mappings_while_busy", mappings_while_busy},
		{"remapping", remapping},
		{"rotating", rotating},
		{"memfd", memfd},
		{"segments", segments},
		{"threads", threads},
		{"unjoined", unjoined},
		{"global_array", global_array},
		{"pool", pool},
		{"shared_pool", shared_pool},
		{"leak_beside_buffer", leak_beside_buffer},
		{"doubling", doubling},
		{"terabyte", terabyte},
		{"zeroes", zeroes},
		{"many_mappings", many_mappings},
		{"fragments", fragments},
		{"pipes", pipes},
		{"tmpfs_file", tmpfs_file},
		{"runaway", runaway},
		{"killed", killed},
	};

	/* Huge pages would make the sizes depend on where the mappings lie. */
	CHECK(!prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
	dl_iterate_phdr(read_code, NULL);
	hand_in_counts();
	RUN_SCENARIO(scenarios, argc, argv);
}
