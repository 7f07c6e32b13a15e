/*
 * Eight threads that move the only pointers to blocks about all the time: between arrays far apart,
 * within a list, and into new blocks. One block is only ever in a register. It has lost PLANTED
 * blocks of a size that no other has.
 */
#include "workload.h"
#include <pthread.h>

#define THREADS 8
#define PLANTED 1000
#define PLANTED_SIZE 760
#define SLOTS 5000

struct node {
	struct node *next;
	void *payload;
};

static void *in_data[SLOTS];
static void **places[THREADS + 1] = {in_data};
static struct node *list;
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t started;

static void *make(size_t size)
{
	return memset(malloc(size), 0, size);
}

static void **any_slot(uint64_t *state)
{
	uint64_t dice = next_random(state);

	return &places[dice % COUNT(places)][(dice >> 16) % SLOTS];
}

static void splice(uint64_t *state)
{
	pthread_mutex_lock(&list_lock);
	struct node *first = list, **after = &list;

	list = first->next;
	for (int skipped = next_random(state) % 200; skipped; skipped--)
		after = &(*after)->next;
	first->next = *after, *after = first;
	pthread_mutex_unlock(&list_lock);
}

SITE static void wipe(void)
{
	char frames[4096];

	memset(frames, 0, sizeof(frames));
	KEEP(frames);
}

SITE static uintptr_t make_hidden(void)
{
	return (uintptr_t)make(56) ^ 0x5a5a5a5a5a5a5a5a;
}

static void *hold_in_register(void *unused)
{
	uintptr_t block = make_hidden();

	wipe();
	pthread_barrier_wait(&started);
	KEEP(block);
	for (block ^= 0x5a5a5a5a5a5a5a5a;;)
		KEEP(block);
	return NULL;
}

static void *move(void *number)
{
	uint64_t state = (long)number + 1;
	void **own = make(SLOTS * sizeof(*own));
	struct node *hand = make(sizeof(*hand));

	for (int i = 0; i < SLOTS; i++) {
		struct node *made = own[i] = make(24 + i % 200);

		made->payload = make(40);
		if (i % (THREADS * SLOTS / PLANTED) == 0)
			KEEP(make(PLANTED_SIZE));
	}
	places[(long)number + 1] = own;
	pthread_barrier_wait(&started);
	for (;;) {
		hand = __atomic_exchange_n(any_slot(&state), hand, __ATOMIC_ACQ_REL);
		if (state % 64 == 0)
			splice(&state);
		if (state % 256 == 1) {
			struct node *copy = make(24 + state % 200);

			copy->payload = hand->payload;
			free(hand);
			hand = copy;
		}
	}
	return NULL;
}

int main(void)
{
	pthread_t thread;

	for (int i = 0; i < SLOTS; i++) {
		struct node *made = make(sizeof(*made));

		*made = (struct node){list, make(88)};
		list = made;
		in_data[i] = make(sizeof(*made));
	}
	pthread_barrier_init(&started, NULL, THREADS + 2);
	for (long i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&thread, NULL, move, (void *)i));
	CHECK(!pthread_create(&thread, NULL, hold_in_register, NULL));
	pthread_barrier_wait(&started);
	checkpoint("ready");
}
