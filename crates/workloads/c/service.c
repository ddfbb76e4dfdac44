// Sleeps in wait_for_order() until it reads one, and says "done" after each.
// usage: service
//   fault COUNT            takes this many page faults
//   compete MILLISECONDS   two threads each use this much time on one CPU, so one always waits
// flags: -D_GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static pthread_barrier_t both_ready;

static void fault(long count)
{
	long page = getpagesize();
	volatile char *memory =
		mmap(NULL, count * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	madvise((void *)memory, count * page, MADV_NOHUGEPAGE);
	for (long i = 0; i < count; i++)
		memory[i * page] = 1;
}

static void *burn(void *milliseconds)
{
	struct timespec used;

	pthread_barrier_wait(&both_ready);
	do
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < (long)milliseconds);
	return NULL;
}

static void compete(long milliseconds)
{
	pthread_t threads[2];
	cpu_set_t here;

	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	if (sched_setaffinity(0, sizeof(here), &here))
		err(1, "sched_setaffinity");
	pthread_barrier_init(&both_ready, NULL, 2);
	for (int i = 0; i < 2; i++)
		pthread_create(&threads[i], NULL, burn, (void *)milliseconds);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
}

__attribute__((noipa)) int wait_for_order(char *order, size_t size)
{
	long length = read(0, order, size - 1);

	order[length > 0 ? length : 0] = '\0';
	return length > 0;
}

int main(void)
{
	char order[64];

	while (wait_for_order(order, sizeof(order))) {
		long amount;

		if (sscanf(order, "fault %ld", &amount) == 1)
			fault(amount);
		else if (sscanf(order, "compete %ld", &amount) == 1)
			compete(amount);
		else
			errx(2, "unknown order: %s", order);
		puts("done");
		fflush(stdout);
	}
	return 0;
}
