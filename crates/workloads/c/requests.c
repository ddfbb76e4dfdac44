// Serves requests through functions that end in different ways. For each it prints the name and four
// times: before the call, at the start and the end of the work within it, and after it.
// flags: -rdynamic
// variant requests_stripped: -s
#define _GNU_SOURCE
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))

// What `sys/sdt.h` would make. The program passes a marker only while its semaphore is raised.
#define MARKER(name)                                                                     \
	if (name##_semaphore)                                                            \
	asm volatile("1: nop\n.pushsection .note.stapsdt, \"\", \"note\"\n.balign 4\n"   \
		     ".4byte 8, 3f - 2f, 3\n.asciz \"stapsdt\"\n"                        \
		     "2: .8byte 1b, 0, " #name "_semaphore\n"                            \
		     ".asciz \"shop\", \"" #name "\", \"\"\n3: .balign 4\n.popsection" ::: "memory")

__attribute__((section(".probes"))) volatile unsigned short order__start_semaphore,
	order__done_semaphore;

static long work_began, work_ended, pause_us = 1000;
static sigjmp_buf way_out;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

APART void work(void)
{
	work_began = work_began ?: now();
	usleep(pause_us);
	work_ended = now();
}

APART int plain(int turn)
{
	work();
	return turn + 1;
}

APART int recursive(int turn)
{
	work();
	if (turn % 4)
		recursive(turn - 1);
	work();
	return turn;
}

// A jump that stays within it ends nothing.
APART int jumper(int turn)
{
	jmp_buf within;

	if (!setjmp(within))
		longjmp(within, 1);
	work();
	if (turn % 2)
		siglongjmp(way_out, 1);
	return turn;
}

APART int tail_caller(int turn)
{
	return plain(turn + 1);
}

APART int pong(int turn);

APART int ping(int turn)
{
	work();
	return turn ? pong(turn - 1) : plain(0);
}

APART int pong(int turn)
{
	return ping(turn);
}

int (*volatile pointer)(int) = plain;

APART int relay(int turn)
{
	return pointer(turn);
}

static APART int call_relay(int turn)
{
	return relay(turn) + 1;
}

static APART int call_ping(int turn)
{
	return ping(turn % 3) + 1;
}

// Nothing in the binary tells where this is called from, or what it calls.
APART int far_relay(int turn)
{
	return pointer(turn + 1);
}

static APART void nothing(void)
{
}

APART int idle(int turn)
{
	nothing();
	return turn;
}

// Its time goes to the probes. The length of its work is its number of calls.
static APART int call_idle(int turn)
{
	for (long call = 0; call < pause_us; call++)
		idle(turn);
	return turn;
}

static APART int order(int turn)
{
	MARKER(order__start);
	if (turn % 4 == 2)
		order(0);
	work();
	if (turn % 2)
		siglongjmp(way_out, 1);
	MARKER(order__done);
	return turn;
}

static APART int system_call(int turn)
{
	struct timespec length = { .tv_nsec = pause_us * 1000 };

	syscall(SYS_pselect6, 0, 0, 0, 0, &length, 0);
	return turn;
}

static const struct request {
	const char *name;
	int (*serve)(int);
} requests[] = {
	{ "plain", plain },	    { "recursive", recursive },	    { "jumper", jumper },
	{ "tail_caller", tail_caller }, { "ping", call_ping },	    { "relay", call_relay },
	{ "far_relay", far_relay },  { "order__start", order },	    { "pselect6", system_call },
	{ "idle", call_idle },
};

static APART void serve(const struct request *request, int turn)
{
	volatile long before = now();

	work_began = work_ended = 0;
	if (!sigsetjmp(way_out, 0))
		request->serve(turn);
	printf("%s %ld %ld %ld %ld\n", request->name, before, work_began, work_ended, now());
}

// Each line of input is the name of a request, how many to serve, and the microseconds of work.
int main(void)
{
	char name[32];
	int count;

	setlinebuf(stdout);
	printf("ready %d\n", getpid());
	while (scanf("%31s %d %ld", name, &count, &pause_us) == 3) {
		if (!strcmp(name, "semaphore"))
			printf("%d\n", order__start_semaphore);
		for (size_t index = 0; index < sizeof(requests) / sizeof(*requests); index++)
			for (int turn = 0; turn < count && !strcmp(name, requests[index].name); turn++)
				serve(&requests[index], turn);
	}
	return 0;
}
