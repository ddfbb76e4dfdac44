// A server whose workers exist before anyone looks. It says "ready PID", PID being the worker
// "child", and waits for a line. Then it and each worker take their names, once, and cause PAGES
// page faults in touch(). When all have ended it says "done COUNT", itself included, and waits for
// the end of its input.
// usage: prefork [-s] PAGES
//   The workers are "child", its "grandchild", "of-thread", which a second thread forked,
//   "contained", in a pid namespace of its own, and "headless", whose main thread has exited.
//   -s  until the line comes, also fork a worker "storm" every millisecond
#define _GNU_SOURCE
#include <err.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FIXED_WORKERS 5
#define MOST_STORM_WORKERS 1000

static long pages;
static int gate[2], ready[2];

// It shares a page with fault_as(), so that its own code never faults.
__attribute__((noipa, section(".text.faults"), aligned(1024))) void touch(volatile char *memory,
									  long size, long step)
{
	for (long at = 0; at < size; at += step)
		memory[at] = 1;
}

__attribute__((noipa, section(".text.faults"))) void fault_as(const char *name)
{
	long page = getpagesize(), size = pages * page;
	char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	prctl(PR_SET_NAME, name);
	madvise(memory, size, MADV_NOHUGEPAGE);
	touch(memory, size, page);
}

static void *work(void *name)
{
	char byte = 0;

	close(gate[1]);
	if (write(ready[1], &byte, 1) != 1 || read(gate[0], &byte, 1))
		err(1, "pipe");
	fault_as(name);
	while (wait(NULL) > 0)
		;
	_exit(0);
}

static bool is_child(pid_t forked)
{
	if (forked < 0)
		err(1, "fork");
	return forked == 0;
}

static void *fork_and_stay(void *name)
{
	if (is_child(fork()))
		work(name);
	for (;;)
		pause();
	return NULL;
}

int main(int argc, char **argv)
{
	bool storms = getopt(argc, argv, "s") == 's';
	struct pollfd input = { STDIN_FILENO, POLLIN };
	int count = 1 + FIXED_WORKERS;
	pthread_t thread;
	pid_t child;
	char byte;

	if (argc - optind != 1)
		errx(2, "usage: prefork [-s] PAGES");
	pages = atol(argv[optind]);
	if (pipe(gate) || pipe(ready))
		err(1, "pipe");
	if (is_child(child = fork()))
		work(is_child(fork()) ? "grandchild" : "child");
	if (is_child(syscall(SYS_clone, CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0)))
		work("contained");
	if (is_child(fork())) {
		pthread_create(&thread, NULL, work, "headless");
		syscall(SYS_exit, 0);
	}
	pthread_create(&thread, NULL, fork_and_stay, "of-thread");
	for (int i = 0; i < FIXED_WORKERS; i++) {
		if (read(ready[0], &byte, 1) != 1)
			err(1, "pipe");
	}
	dprintf(STDOUT_FILENO, "ready %d\n", child);
	for (int i = 0; storms && i < MOST_STORM_WORKERS && poll(&input, 1, 1) == 0; i++, count++) {
		if (is_child(fork()))
			work("storm");
	}
	getchar();
	close(gate[1]);
	fault_as("server");
	while (wait(NULL) > 0)
		;
	dprintf(STDOUT_FILENO, "done %d\n", count);
	while (getchar() != EOF)
		;
	return 0;
}
