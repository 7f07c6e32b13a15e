// C++ containers and objects that only grow, and one cache that does not.
#include "service.h"

#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

SITE static void record_latencies(long now)
{
	static std::vector<long> latencies;

	for (int i = 0; i < 1024; i++)
		latencies.push_back(now + i);
	leaked[0] = latencies.size() * sizeof(long);
}

SITE static void append_to_log(long)
{
	static std::string log;

	log.append(8 * KIB, 'x');
	leaked[0] = log.size();
}

struct Order {
	uint64_t fields[120];
};

SITE static void remember_orders(long)
{
	static std::unordered_map<uint64_t, Order> orders;

	for (int i = 0; i < 6; i++)
		fill(&orders[random_number()], sizeof(Order));
	leaked[0] = orders.size() * sizeof(Order);
}

SITE static void index_documents(long)
{
	static std::map<uint64_t, std::string> documents;

	for (int i = 0; i < 2; i++) {
		std::string &text = documents[random_number()];

		text.assign(1000 + random_number() % 4000, 'd');
		leaked[0] += text.size();
	}
}

struct Peer {
	std::shared_ptr<Peer> other;
	uint64_t buffer[500];
};

// The two keep each other alive.
SITE static void connect_peers(long)
{
	auto client = std::make_shared<Peer>(), server = std::make_shared<Peer>();

	client->other = server;
	server->other = client;
	fill(client->buffer, sizeof(client->buffer));
	leaked[0] += 2 * sizeof(Peer);
}

SITE static void look_up_page(long)
{
	using Pages = std::list<std::pair<uint64_t, std::string>>;
	static Pages by_use;
	static std::unordered_map<uint64_t, Pages::iterator> by_key;
	const size_t capacity = ticks(20);
	uint64_t key = random_number() % (4 * capacity);

	if (auto found = by_key.find(key); found != by_key.end()) {
		by_use.splice(by_use.begin(), by_use, found->second);
		return;
	}
	by_use.emplace_front(key, std::string(6 * KIB, 'p'));
	by_key[key] = by_use.begin();
	if (by_use.size() > capacity) {
		by_key.erase(by_use.back().first);
		by_use.pop_back();
	}
}

static void load_pages()
{
	for (long i = 0; i < ticks(60); i++)
		look_up_page(i);
}

const struct pattern patterns[] = {
	{"vector", record_latencies},
	{"string", append_to_log},
	{"unordered-map", remember_orders},
	{"map", index_documents},
	{"cycle", connect_peers},
	{"full-lru", look_up_page, load_pages},
	{nullptr},
};
