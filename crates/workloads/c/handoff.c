// usage: handoff REQUESTS
//
// `front` hands each request to `worker`. One in 50 finds a lock that `holder` keeps for 30 ms of
// its CPU time. `bystander` burns CPU throughout, and delays nobody.
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

#define APART __attribute__((noinline, noipa))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t request, reply, take, taken, begun;

static inline __attribute__((always_inline)) void burn(long nanoseconds)
{
	struct timespec from, now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &from);
	do {
		for (volatile int turn = 0; turn < 5000; turn++)
			;
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	} while ((now.tv_sec - from.tv_sec) * 1000000000 + now.tv_nsec - from.tv_nsec < nanoseconds);
}

APART static void hold_lock(void)
{
	burn(30000000);
}

APART static void burn_for_nobody(void)
{
	burn(1000000);
}

APART void handle_request(int is_slow)
{
	sem_post(&request);
	if (is_slow)
		sem_post(&begun);
	sem_wait(&reply);
}

static void *worker(void *name)
{
	prctl(PR_SET_NAME, name);
	while (!sem_wait(&request)) {
		pthread_mutex_lock(&lock);
		burn(20000);
		pthread_mutex_unlock(&lock);
		sem_post(&reply);
	}
	return NULL;
}

static void *holder(void *name)
{
	prctl(PR_SET_NAME, name);
	while (!sem_wait(&take)) {
		pthread_mutex_lock(&lock);
		sem_post(&taken);
		// However late the request starts, all 30 ms are inside it.
		sem_wait(&begun);
		hold_lock();
		pthread_mutex_unlock(&lock);
	}
	return NULL;
}

static void *bystander(void *name)
{
	prctl(PR_SET_NAME, name);
	for (;;)
		burn_for_nobody();
	return NULL;
}

int main(int argc, char **argv)
{
	sem_t *all[] = { &request, &reply, &take, &taken, &begun };
	int requests = argc > 1 ? atoi(argv[1]) : 200;
	pthread_t thread;

	for (int index = 0; index < 5; index++)
		sem_init(all[index], 0, 0);
	pthread_create(&thread, NULL, worker, "worker");
	pthread_create(&thread, NULL, holder, "holder");
	pthread_create(&thread, NULL, bystander, "bystander");
	prctl(PR_SET_NAME, "front");
	for (int number = 1; number <= requests; number++) {
		int is_slow = number % 50 == 0;

		if (is_slow) {
			sem_post(&take);
			sem_wait(&taken);
		}
		handle_request(is_slow);
	}
	return 0;
}
