/*
 * A pretend web shop with one hot function and two leaks, for `make demo`.
 * It runs until it is killed.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP_IN_STACKS __attribute__((noinline))

enum {
	PAGE_BYTES = 16384,
	CACHED_PAGES = 64,
	SESSION_BYTES = 2048
};

static char *cache[CACHED_PAGES];
static char *volatile current_session;
static volatile uint64_t result;

static void *filled(size_t size, int byte)
{
	void *block = malloc(size);

	if (!block)
		abort();
	return memset(block, byte, size);
}

/* The hot function. */
static KEEP_IN_STACKS uint64_t checksum_page(const char *page)
{
	uint64_t sum = 0;

	for (int round = 0; round < 60; round++)
		for (int i = 0; i < PAGE_BYTES; i++)
			sum = (sum ^ page[i]) * 1099511628211u;
	return sum;
}

/* Allocates far more than the leak does, but the cache is bounded. */
static KEEP_IN_STACKS char *render_page(unsigned request)
{
	char **slot = &cache[request % CACHED_PAGES];

	free(*slot);
	*slot = filled(PAGE_BYTES, request);
	return *slot;
}

/* A lost leak: the previous session is never freed. */
static KEEP_IN_STACKS void start_session(void)
{
	current_session = malloc(SESSION_BYTES);
}

static struct order {
	struct order *next;
	char items[1016];
} *volatile open_orders;

/* A held leak: orders are put on a list, and never taken off. */
static KEEP_IN_STACKS void take_order(void)
{
	struct order *order = calloc(1, sizeof(*order));

	if (!order)
		abort();
	order->next = open_orders;
	open_orders = order;
}

static KEEP_IN_STACKS void handle_request(unsigned request)
{
	if (request % 4 == 0)
		start_session();
	if (request % 4 == 2)
		take_order();
	result = checksum_page(render_page(request));
}

int main(void)
{
	for (unsigned request = 0;; request++) {
		handle_request(request);
		usleep(1000);
	}
}
