/* Makes the kernel allocate amounts that are known in advance. */
#include "workload.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/ipc.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define MIB (1 << 20)
#define FIRST_FD 3

static char buffer[MIB];

static void close_all(void)
{
	CHECK(!close_range(FIRST_FD, ~0U, 0));
}

/* Returns the end to read from, of a pipe that holds 1 MiB. */
SITE static int fill_pipe(void)
{
	int ends[2];

	CHECK(!pipe(ends) && fcntl(ends[1], F_SETPIPE_SZ, MIB) == MIB);
	CHECK(write(ends[1], buffer, MIB) == MIB);
	close(ends[1]);
	return ends[0];
}

static void pipes(long count)
{
	while (count--)
		fill_pipe();
	checkpoint("held");
	close_all();
}

/* The buffers are freed by a process that did not allocate them. */
static void handed_over(long count)
{
	int gate[2];

	CHECK(!pipe(gate));
	while (count--)
		fill_pipe();
	pid_t child = fork();
	if (!child) {
		close(gate[1]);
		_exit(read(gate[0], buffer, 1));
	}
	CHECK(!close_range(gate[1] + 1, ~0U, 0));
	checkpoint("held");
	close_all();
	CHECK(waitpid(child, NULL, 0) == child);
}

/* The buffers outlive the process that allocated them. */
static void outlived(long count)
{
	int ends[count][2];

	for (int i = 0; i < count; i++)
		CHECK(!pipe(ends[i]) && fcntl(ends[i][1], F_SETPIPE_SZ, MIB) == MIB);
	pid_t child = fork();
	if (!child) {
		for (int i = 0; i < count; i++)
			CHECK(write(ends[i][1], buffer, MIB) == MIB);
		_exit(0);
	}
	CHECK(waitpid(child, NULL, 0) == child);
	checkpoint("held");
	close_all();
}

SITE static int fill_once(void)
{
	return fill_pipe();
}

SITE static int fill_and_forget(void)
{
	return fill_pipe();
}

static void leak(long per_step)
{
	for (int i = 0; i < 8; i++)
		fill_once();
	for (;;) {
		for (int i = 0; i < per_step; i++)
			fill_and_forget();
		checkpoint("step");
	}
}

/* Each message of 2,000 bytes and its header take a kmalloc of 2,048. */
SITE static void messages(long count)
{
	struct msqid_ds limits;

	CHECK(!unshare(CLONE_NEWIPC));
	*(long *)buffer = 1;
	int queues[count / 8];
	for (size_t i = 0; i < COUNT(queues); i++) {
		CHECK((queues[i] = msgget(IPC_PRIVATE, 0600)) >= 0);
		for (int j = 0; j < 8; j++)
			CHECK(!msgsnd(queues[i], buffer, 2000, IPC_NOWAIT));
	}
	checkpoint("held");
	for (size_t i = 0; i < COUNT(queues); i++)
		CHECK(!msgctl(queues[i], IPC_RMID, &limits));
}

/* Each call copies 1,024 iovecs of 16 bytes, which is too much for a slab. */
SITE static void large_vectors(long count)
{
	static struct iovec vectors[1024];
	int fd = open("/dev/null", O_WRONLY);

	while (count--)
		CHECK(writev(fd, vectors, COUNT(vectors)) == 0);
}

/* Each watch is an object of the cache eventpoll_epi. */
SITE static void watches(long side)
{
	int sources[side];

	for (int i = 0; i < side; i++)
		CHECK((sources[i] = eventfd(0, 0)) >= 0);
	for (int i = 0; i < side; i++) {
		int poll = epoll_create1(0);

		for (int j = 0; j < side; j++)
			CHECK(!epoll_ctl(poll, EPOLL_CTL_ADD, sources[j], &(struct epoll_event){}));
	}
	checkpoint("held");
	close_all();
}

/* The kernel frees timers with kfree_rcu, which ends in a bulk free that has no tracepoint. */
SITE static void timers(long count)
{
	struct rlimit files;

	CHECK(!getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = files.rlim_max;
	CHECK(!setrlimit(RLIMIT_NOFILE, &files));
	while (count--)
		CHECK(timerfd_create(CLOCK_MONOTONIC, 0) >= 0);
	checkpoint("held");
	close_all();
}

/* Every 2 MiB that is touched takes a page table, beside the process's own page. */
SITE static void faults(long count)
{
	char *memory = mmap(NULL, count * 2 * MIB, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	CHECK(memory != MAP_FAILED);
	madvise(memory, count * 2 * MIB, MADV_NOHUGEPAGE);
	for (long i = 0; i < count; i++)
		memory[i * 2 * MIB] = 1;
}

/* The kernel remembers each name that is not found, until memory is short. */
SITE static void missing_files(long count)
{
	static long serial;
	char name[64];

	while (count--) {
		snprintf(name, sizeof(name), "/sys/kernel/ebpfprof-%d-%ld", getpid(), serial++);
		CHECK(access(name, F_OK));
	}
}

static struct sockaddr_in server = {AF_INET};
static int listener;

/* In a network of its own, so that no port of the host's is used up. */
static void listen_on_loopback(void)
{
	struct ifreq lo = {.ifr_name = "lo"};
	socklen_t length = sizeof(server);

	CHECK(!unshare(CLONE_NEWNET));
	listener = socket(AF_INET, SOCK_STREAM, 0);
	lo.ifr_flags = IFF_UP;
	CHECK(!ioctl(listener, SIOCSIFFLAGS, &lo));
	server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	CHECK(!bind(listener, &server, length) && !listen(listener, 16));
	CHECK(!getsockname(listener, &server, &length));
}

struct connection {
	int client, server;
};

static struct connection open_connection(void)
{
	struct connection c = {socket(AF_INET, SOCK_STREAM, 0)};

	CHECK(!connect(c.client, &server, sizeof(server)));
	CHECK((c.server = accept(listener, NULL, NULL)) >= 0);
	return c;
}

static void close_connection(struct connection c)
{
	close(c.client);
	CHECK(read(c.server, buffer, 1) == 0);
	close(c.server);
}

static void transfer(int from, int to, long bytes)
{
	CHECK(write(from, buffer, bytes) == bytes);
	CHECK(recv(to, buffer, bytes, MSG_WAITALL) == bytes);
}

SITE static void one_connection(void)
{
	struct connection c = open_connection();

	transfer(c.client, c.server, 200);
	transfer(c.server, c.client, 4000);
	close_connection(c);
}

/* One request to a server of files of 16 KiB that keeps a log. Every tenth reconnects.
 * The files are in the current directory. */
static void one_request(void)
{
	static struct connection c;
	static int log, served;
	struct stat status;

	if (!log) {
		CHECK((log = creat("log", 0600)) >= 0);
		int file = creat("page", 0600);
		CHECK(write(file, buffer, 16384) == 16384);
	}
	if (served % 10 == 0)
		c = open_connection();
	transfer(c.client, c.server, 200);
	int file = open("page", O_RDONLY);
	CHECK(!fstat(file, &status) && read(file, buffer, status.st_size) == status.st_size);
	close(file);
	transfer(c.server, c.client, status.st_size);
	CHECK(pwrite(log, buffer, 100, served % 10000 * 100) == 100);
	if (++served % 10 == 0)
		close_connection(c);
}

static void one_open(void)
{
	CHECK(!close(open("/dev/null", O_RDONLY)));
}

/* Works for a time in each step, and tells how many units of work that was. */
static void repeat(void (*unit)(void), long milliseconds)
{
	listen_on_loopback();
	for (;;) {
		long units = 0;

		for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;)
			for (int i = 0; i < 50; i++, units++)
				unit();
		checkpoint("%ld", units);
	}
}

static void churn(long milliseconds)
{
	repeat(one_connection, milliseconds);
}

static void serve(long milliseconds)
{
	repeat(one_request, milliseconds);
}

static void opens(long milliseconds)
{
	repeat(one_open, milliseconds);
}

int main(int argc, char **argv)
{
	const struct scenario scenarios[] = {
		{"pipes", pipes},	{"handed_over", handed_over},
		{"outlived", outlived}, {"leak", leak},
		{"messages", messages}, {"large_vectors", large_vectors},
		{"watches", watches},	{"timers", timers},
		{"faults", faults},	{"missing_files", missing_files},
		{"churn", churn},	{"serve", serve},
		{"opens", opens},
	};

	memset(buffer, 1, sizeof(buffer));
	RUN_SCENARIO(scenarios, argc, argv);
}
