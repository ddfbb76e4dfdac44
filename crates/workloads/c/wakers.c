// The main thread is woken in one way after another. For each it prints the name, the id of the
// thread that did it, and the times around the wait.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile int peer_tid, is_waiting, is_done;
static int ends[2];
static long began;

static void check(int ok, const char *what)
{
	if (!ok) {
		perror(what);
		exit(1);
	}
}

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void tell(const char *name, int waker)
{
	printf("%s %d %ld %ld\n", name, waker, began, now());
}

// The kernel shows a system call only for a thread that is off the CPU and not waiting for one.
static void await_sleep(int tid)
{
	char path[64], text[8] = "running";

	sprintf(path, "/proc/%d/task/%d/syscall", tid, tid);
	while (text[0] == 'r' || text[0] == '-') {
		int file = open(path, O_RDONLY);

		usleep(2000);
		check(read(file, text, sizeof(text)) > 0, path);
		close(file);
	}
}

static void *leave(void *unused)
{
	peer_tid = gettid();
	while (!is_waiting)
		usleep(100);
	await_sleep(getpid());
	return 0;
}

static void *send_byte(void *unused)
{
	leave(0);
	check(write(ends[1], "", 1) == 1, "write");
	while (!is_done)
		usleep(100);
	return 0;
}

static void *spin(void *unused)
{
	while (!is_done)
		;
	return 0;
}

static pthread_t start(void *(*body)(void *))
{
	pthread_t thread;

	is_waiting = is_done = 0;
	check(!pthread_create(&thread, 0, body, 0), "pthread_create");
	return thread;
}

__attribute__((noipa)) void receive(const char *name)
{
	pthread_t peer = start(send_byte);
	char byte;

	began = now();
	is_waiting = 1;
	check(read(ends[0], &byte, 1) == 1, "read");
	tell(name, peer_tid);
	is_done = 1;
	pthread_join(peer, 0);
}

static void connect_ends(int type)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t length = sizeof(address);
	struct sockaddr *any = (void *)&address;

	ends[0] = socket(AF_INET, type, 0);
	ends[1] = socket(AF_INET, type, 0);
	check(!bind(ends[0], any, length) && !getsockname(ends[0], any, &length), "bind");
	check(type == SOCK_DGRAM || !listen(ends[0], 1), "listen");
	check(!connect(ends[1], any, length), "connect");
	if (type == SOCK_STREAM)
		ends[0] = accept(ends[0], 0, 0);
}

static void reap(const char *name, int signal)
{
	int child;

	began = now();
	child = fork();
	if (!child) {
		await_sleep(getppid());
		raise(signal);
		_exit(0);
	}
	check(waitpid(child, 0, 0) == child, "waitpid");
	tell(name, child);
}

static long switches(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw + usage.ru_nivcsw;
}

// Tells their number in place of a waker.
static void count_switches(void)
{
	long first, last, ended;

	do {
		first = switches();
		began = now();
	} while (switches() != first);
	for (int turn = 0; turn < 200; turn++)
		usleep(20);
	do {
		last = switches();
		ended = now();
	} while (switches() != last);
	printf("switches %ld %ld %ld\n", last - first, began, ended);
}

// Interrupts then come upon a thread that has nothing to do with them.
static pthread_t share_cpu_with_spinner(void)
{
	cpu_set_t cpus = {};

	CPU_SET(sched_getcpu(), &cpus);
	check(!sched_setaffinity(0, sizeof(cpus), &cpus), "sched_setaffinity");
	return start(spin);
}

static void read_disk(const char *path)
{
	static char block[1 << 20] __attribute__((aligned(4096)));
	int disk = open(path, O_RDONLY | O_DIRECT);

	memset(block, 1, sizeof(block));
	began = now();
	for (int turn = 0; turn < 10; turn++)
		check(pread(disk, block, sizeof(block), 0) > 0, path);
	tell("disk", 0);
}

// Its argument is a disk to read.
int main(int count, char **arguments)
{
	pthread_t peer;

	setlinebuf(stdout);
	check(!pipe(ends), "pipe");
	receive("pipe");
	connect_ends(SOCK_STREAM);
	receive("tcp");
	connect_ends(SOCK_DGRAM);
	receive("udp");
	peer = start(leave);
	began = now();
	is_waiting = 1;
	pthread_join(peer, 0);
	tell("join", peer_tid);
	reap("exit", 0);
	reap("killed", SIGKILL);
	count_switches();

	peer = share_cpu_with_spinner();
	began = now();
	usleep(20000);
	tell("timer", 0);
	if (count > 1)
		read_disk(arguments[1]);
	is_done = 1;
	pthread_join(peer, 0);
	return 0;
}
