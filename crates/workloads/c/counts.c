// Does known amounts of countable work. Each order is a word and a number. They come from the
// arguments, or else from standard input, where each is answered with a line once it is done.
//   touch N     take N page faults
//   family N    so do this thread, two others, two children, and a grandchild that is an orphan
//   children N  start N children that exit at once, one after another
//   linger N    start N threads that sleep for good
//   pin CPU     stay on this CPU
//   hog N       take N page faults, answer, and then spin for good
//   switch N    switch N times to a child and back; the answer is the nanoseconds of one switch
// flags: -D_GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// Too few for a huge page.
#define PAGES 64

static void *touch(void *count)
{
	long page = sysconf(_SC_PAGESIZE);
	volatile char *memory =
		mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	madvise((void *)memory, PAGES * page, MADV_NOHUGEPAGE);
	for (long i = 0; i < (long)count; i++) {
		memory[i % PAGES * page] = 1;
		if (i % PAGES == PAGES - 1)
			madvise((void *)memory, PAGES * page, MADV_DONTNEED);
	}
	munmap((void *)memory, PAGES * page);
	return NULL;
}

static void *sleep_for_good(void *unused)
{
	for (;;)
		pause();
	return unused;
}

static pid_t checked_fork(void)
{
	pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	return child;
}

static void family(void *count)
{
	pthread_t threads[2];

	// The orphan becomes ours to wait for.
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	for (int child = 0; child < 2; child++) {
		if (checked_fork())
			continue;

		pid_t parent = getpid();

		if (child == 1 && !checked_fork())
			while (getppid() == parent)
				usleep(1000);
		touch(count);
		_exit(0);
	}
	for (int i = 0; i < 2; i++)
		pthread_create(&threads[i], NULL, touch, count);
	touch(count);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
	while (wait(NULL) > 0)
		;
}

static void pin(int cpu)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only))
		err(1, "CPU %d", cpu);
}

static double nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static double switch_to_child(long count)
{
	int there[2], back[2];
	char byte = 0;

	if (pipe(there) || pipe(back))
		err(1, "pipe");
	if (!checked_fork()) {
		close(there[1]);
		while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
			;
		_exit(0);
	}

	double start = nanoseconds();

	for (long i = 0; i < count; i++)
		if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
			err(1, "the child is gone");

	double each = (nanoseconds() - start) / count / 2;

	for (int i = 0; i < 2; i++) {
		close(there[i]);
		close(back[i]);
	}
	wait(NULL);
	return each;
}

static void obey(const char *order, long number, int answers)
{
	pthread_t thread;

	if (!strcmp(order, "switch")) {
		printf("%.1f\n", switch_to_child(number));
		answers = 0;
	} else if (!strcmp(order, "touch") || !strcmp(order, "hog")) {
		touch((void *)number);
	} else if (!strcmp(order, "family")) {
		family((void *)number);
	} else if (!strcmp(order, "children")) {
		for (long i = 0; i < number; i++) {
			if (!checked_fork())
				_exit(0);
			wait(NULL);
		}
	} else if (!strcmp(order, "linger")) {
		for (long i = 0; i < number; i++)
			pthread_create(&thread, NULL, sleep_for_good, NULL);
	} else if (!strcmp(order, "pin")) {
		pin(number);
	} else {
		errx(2, "there is no order `%s`", order);
	}
	if (answers)
		puts("done");
	fflush(stdout);
	while (!strcmp(order, "hog"))
		;
}

int main(int argc, char **argv)
{
	char order[16];
	long number;

	for (int i = 1; i + 1 < argc; i += 2)
		obey(argv[i], atol(argv[i + 1]), 0);
	while (argc == 1 && scanf("%15s %ld", order, &number) == 2)
		obey(order, number, 1);
	return 0;
}
