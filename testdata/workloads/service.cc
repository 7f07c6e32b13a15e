// A busy threaded service with a large table that never changes, and a cache that
// is full before the first checkpoint. Each later checkpoint gives the bytes that
// parse, respond, refresh_cache, lose and remember have allocated.
//
// Usage: service LEAK_EVERY GROW_EVERY   (in requests; 0: never)
#include "workload.h"
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

template <size_t Words> struct Record {
	uint64_t words[Words];

	explicit Record(uint64_t &state)
	{
		for (uint64_t &word : words)
			word = next_random(&state);
	}
};

using Request = Record<12>;
using Response = Record<24>;
using Entry = Record<16>;
using Session = Record<6>;

static std::map<uint64_t, uint64_t> table;
static std::vector<std::unique_ptr<Entry>> cache(200000);
static std::unordered_map<uint64_t, Session> sessions;
static std::mutex shared;
static std::atomic<long> requests, refreshes, losses, memories;

extern "C" {

SITE Request *parse(uint64_t &state)
{
	return new Request(state);
}

SITE Response *respond(uint64_t &state)
{
	return new Response(state);
}

SITE void refresh_cache(uint64_t &state)
{
	std::lock_guard lock(shared);
	cache[next_random(&state) % cache.size()].reset(new Entry(state));
}

SITE void lose(uint64_t &state)
{
	KEEP(new Request(state));
}

SITE void remember(uint64_t &state)
{
	std::lock_guard lock(shared);
	sessions.emplace(next_random(&state), Session(state));
}
}

static void serve(uint64_t state, uint64_t leak_every, uint64_t grow_every)
{
	auto one_in = [&](uint64_t count) { return count && next_random(&state) % count == 0; };

	for (;; requests += 100) {
		for (int i = 0; i < 100; i++) {
			std::unique_ptr<Request> request(parse(state));
			KEEP(table.count(request->words[0] % 64));
			std::unique_ptr<Response> response(respond(state));
			if (one_in(100))
				refresh_cache(state), refreshes++;
			if (one_in(leak_every))
				lose(state), losses++;
			if (one_in(grow_every))
				remember(state), memories++;
		}
	}
}

int main(int, char **argv)
{
	uint64_t state = 1;

	for (uint64_t i = 0; i < 500000; i++)
		table[i] = i;
	for (auto &entry : cache)
		entry.reset(new Entry(state));
	checkpoint("ready");
	for (uint64_t i = 2; i < 4; i++)
		std::thread(serve, i * 88172645463325252, atol(argv[1]), atol(argv[2])).detach();
	// A node of the map is its link, its key and its value.
	for (;;)
		checkpoint("%ld %ld %ld %ld %ld", requests * sizeof(Request),
			   requests * sizeof(Response), refreshes * sizeof(Entry),
			   losses * sizeof(Request), memories * (16 + sizeof(Session)));
}
