// Causes an exact number of page faults in touch(), under a chosen thread name. Unlike time, they
// can be sampled one by one however loaded the machine is.
// usage: touch_pages [-w] [-f] NAME PAGES
//   -w  first say "ready TID", and wait for a line; TID is that of the thread "early", if any
//   -f  do the same in a thread "early" that exists from the start, a thread "late", a child
//       "forked" and, after its exec, "execed"
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define AT_ONCE 256

static long pages;
static pid_t early_tid;
static sem_t early_exists, early_may_go;

// It shares a page with fault_as(), so that its own code never faults.
__attribute__((noipa, section(".text.faults"), aligned(1024))) void touch(volatile char *memory,
									  long size, long step)
{
	for (long at = 0; at < size; at += step)
		memory[at] = 1;
}

__attribute__((noipa, section(".text.faults"))) void *fault_as(void *name)
{
	long page = getpagesize();

	prctl(PR_SET_NAME, name);
	for (long left = pages; left > 0; left -= AT_ONCE) {
		long size = (left < AT_ONCE ? left : AT_ONCE) * page;
		char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (memory == MAP_FAILED)
			err(1, "mmap");
		madvise(memory, size, MADV_NOHUGEPAGE);
		touch(memory, size, page);
		munmap(memory, size);
	}
	return NULL;
}

static void *run_early(void *name)
{
	early_tid = gettid();
	sem_post(&early_exists);
	sem_wait(&early_may_go);
	return fault_as(name);
}

static void run_family(pthread_t early, char *count)
{
	pthread_t late;

	sem_post(&early_may_go);
	pthread_join(early, NULL);
	pthread_create(&late, NULL, fault_as, "late");
	pthread_join(late, NULL);
	if (fork() == 0) {
		fault_as("forked");
		execl("/proc/self/exe", "touch_pages", "execed", count, NULL);
		err(1, "exec");
	}
	wait(NULL);
}

int main(int argc, char **argv)
{
	bool flags[128] = {};
	pthread_t early = 0;

	for (int flag; (flag = getopt(argc, argv, "wf")) != -1;)
		flags[flag] = true;
	if (flags['?'] || argc - optind != 2)
		errx(2, "usage: touch_pages [-w] [-f] NAME PAGES");
	pages = atol(argv[optind + 1]);
	sem_init(&early_exists, 0, 0);
	sem_init(&early_may_go, 0, 0);
	if (flags['f']) {
		pthread_create(&early, NULL, run_early, "early");
		sem_wait(&early_exists);
	}
	if (flags['w']) {
		dprintf(STDOUT_FILENO, "ready %d\n", early_tid);
		getchar();
	}
	fault_as(argv[optind]);
	if (flags['f'])
		run_family(early, argv[optind + 1]);
	return 0;
}
