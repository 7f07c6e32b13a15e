// Keeps objects in the places where real programs do. Each scenario says what it adds.
#include "workload.h"
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <poll.h>
#include <random>
#include <string>
#include <unordered_map>
#include <vector>

namespace billing
{
struct Invoice {
	virtual ~Invoice() = default;
	std::string note = std::string(100, 'n');
	char lines[200] = {};
};

std::map<int, std::unique_ptr<Invoice>> open_invoices;
} // namespace billing

struct Session {
	virtual ~Session() = default;
	char state[400] = {};
};

struct Registry {
	std::vector<std::unique_ptr<Session>> sessions;
	std::unordered_map<long, long> owners;
	std::deque<long> waiting;

	static Registry &instance()
	{
		static Registry *registry = new Registry;
		return *registry;
	}
};

struct Event {
	long fields[8];
};

thread_local std::list<Event> pending_events;

static void once(long count)
{
	for (int i = 0; i < count; i++) {
		billing::open_invoices[i] = std::make_unique<billing::Invoice>();
		Registry::instance().sessions.push_back(std::make_unique<Session>());
		Registry::instance().owners[i] = i;
		Registry::instance().waiting.push_back(i);
		pending_events.emplace_back();
	}
}

SITE static void open_session()
{
	Registry::instance().sessions.push_back(std::make_unique<Session>());
}

SITE static void forget_invoice()
{
	KEEP(new billing::Invoice);
}

// Keeps sessions and loses invoices, until a line comes. Each time, it also makes so many harmless
// allocations.
static void grow(long harmless)
{
	struct pollfd input = {STDIN_FILENO, POLLIN};

	do {
		for (int i = 0; i < 20; i++) {
			open_session();
			forget_invoice();
		}
		for (long i = 0; i < harmless; i++)
			free(malloc(48));
	} while (poll(&input, 1, 10) == 0);
}

struct Link {
	Link *next;
};
static Link *volatile newest;

// Makes a list, and then adds to its head all the time, until a line comes.
static void prepend(long count)
{
	struct pollfd input = {STDIN_FILENO, POLLIN};

	for (long i = 0; i < count; i++)
		newest = new Link{newest};
	checkpoint("made");
	for (const timespec pause = {0, 200000}; ppoll(&input, 1, &pause, nullptr) == 0;)
		newest = new Link{newest};
}

static std::map<uint64_t, std::string> by_key;

// Makes so many blocks, of 107 bytes on average with their headers, and loses a few. Then it
// looks up and replaces entries until a line comes, and says how many for each CPU second.
static void large(long blocks)
{
	std::mt19937_64 random;
	struct pollfd input = {STDIN_FILENO, POLLIN};

	for (long i = 0; i < blocks / 2; i++) {
		by_key[random()].assign(79 + i % 80, 'v');
		if (i % 1000 == 0)
			forget_invoice();
	}
	for (checkpoint("full");; read(STDIN_FILENO, &blocks, 1)) {
		long done = 0, began = cpu_milliseconds();

		while (++done % 1000 || poll(&input, 1, 0) == 0)
			if (auto found = by_key.lower_bound(random()); found != by_key.end())
				found->second = std::string(found->second.size(), 'w');
		dprintf(STDOUT_FILENO, "%ld\n", 1000 * done / (1 + cpu_milliseconds() - began));
	}
}

static const struct scenario scenarios[] = {
	{"once", once}, {"grow", grow}, {"prepend", prepend}, {"large", large}};

int main(int argc, char **argv)
{
	RUN_SCENARIO(scenarios, argc, argv);
}
