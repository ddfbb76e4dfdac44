// Threads that wait and wake 200 calls deep, below a frame of 100 KB, without frame pointers.
// `plain` and `in_signal`, which is on an alternate stack, are blocked from "ready" on. At a line of
// input the main thread wakes both, and from "again" on they are blocked for good.
// flags: -fomit-frame-pointer -fno-optimize-sibling-calls
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
#define DEPTH 200

static int wakes[2][2], never[2], acks[2];
static __thread int own;
static char signal_stack[1 << 17];

static FRAME int first_wait(void)
{
	char byte = 0;

	return write(acks[1], &byte, 1) == 1 && read(wakes[own][0], &byte, 1) == 1;
}

static FRAME int last_wait(void)
{
	char byte = 0;

	return write(acks[1], &byte, 1) == 1 && read(never[0], &byte, 1) == 1;
}

static FRAME int both_waits(void)
{
	first_wait();
	return last_wait();
}

static FRAME int wake_both(void)
{
	return write(wakes[0][1], "", 1) + write(wakes[1][1], "", 1);
}

static FRAME void handler(int number)
{
	both_waits();
}

static FRAME int interrupted(void)
{
	sigaltstack(&(stack_t){ .ss_sp = signal_stack, .ss_size = sizeof(signal_stack) }, 0);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK }, 0);
	return raise(SIGUSR1);
}

static FRAME int descend(int depth, int (*bottom)(void))
{
	return depth > 1 ? descend(depth - 1, bottom) : bottom();
}

static FRAME int big_frame(int (*bottom)(void))
{
	volatile char mostly_untouched[100 << 10];

	mostly_untouched[0] = 0;
	return descend(DEPTH, bottom) + mostly_untouched[0];
}

static FRAME void *thread(void *bottom)
{
	own = bottom == interrupted;
	pthread_setname_np(pthread_self(), own ? "in_signal" : "plain");
	big_frame(bottom);
	return 0;
}

static FRAME void await_both(const char *word)
{
	char byte;

	if (read(acks[0], &byte, 1) + read(acks[0], &byte, 1) == 2)
		printf("%s %d\n", word, getpid());
	fflush(stdout);
	getchar();
}

int main(void)
{
	pthread_t id;

	if (pipe(wakes[0]) || pipe(wakes[1]) || pipe(never) || pipe(acks) ||
	    pthread_create(&id, 0, thread, both_waits) || pthread_create(&id, 0, thread, interrupted))
		return 1;
	await_both("ready");
	big_frame(wake_both);
	await_both("again");
	return 0;
}
