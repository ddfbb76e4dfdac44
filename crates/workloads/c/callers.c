// Burns CPU time under callers that are hard to name or to unwind, then waits for its input to end.
// usage: callers plain|sort|signal|altstack|fiber|thread|deep|big|clock|stubs MILLISECONDS-OF-CPU-TIME
// flags: -fomit-frame-pointer -fno-optimize-sibling-calls -fno-builtin -Wl,--build-id
// variant callers_debug_frame: -fno-asynchronous-unwind-tables -fno-unwind-tables
// variant callers_no_tables: -fno-asynchronous-unwind-tables -fno-unwind-tables -g0
// variant callers_frame_pointers: -fno-omit-frame-pointer
// variant callers_rebuilt: -Dburn=impostor
// variant callers_no_id: -Wl,--build-id=none
// variant callers_no_id_rebuilt: -Wl,--build-id=none -Dburn=impostor
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define INLINED static inline __attribute__((always_inline))
#ifdef __aarch64__
#define SIGNS_RETURN __attribute__((target("branch-protection=pac-ret")))
#else
#define SIGNS_RETURN
#endif

static volatile unsigned long sink;
static long wanted_ms;

static int wants_more(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000 < wanted_ms;
}

INLINED void inlined_inner(void)
{
	for (int i = 0; i < 1000000; i++) sink += i; // the hot line
}

INLINED void inlined_outer(void)
{
	inlined_inner(); // the inner call
}

static APART void burn(void)
{
	inlined_outer(); // the outer call
}

static APART SIGNS_RETURN void work(void)
{
	while (wants_more())
		burn();
}

static APART int compare(const void *a, const void *b)
{
	work();
	return 0;
}

static APART void handler(int number)
{
	work();
}

static char other_stack[1 << 16];

static APART void interrupted(int flags)
{
	sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)}, NULL);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
	raise(SIGUSR1);
}

static APART void fiber(void)
{
	work();
}

static APART void run_fiber(void)
{
	ucontext_t outer, inner;

	getcontext(&inner);
	inner.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof(other_stack)};
	inner.uc_link = &outer;
	makecontext(&inner, fiber, 0);
	swapcontext(&outer, &inner);
}

static APART void big(void)
{
	volatile char room[100000];

	room[0] = 0;
	work();
	sink += room[0];
}

static APART void *thread_start(void *unused)
{
	work();
	return NULL;
}

static APART void deep(int levels)
{
	volatile char *room = alloca(1000 + levels);

	room[0] = 0;
	if (levels > 1)
		deep(levels - 1);
	else
		work();
	room[0] = 1;
}

static APART void read_clock(void)
{
	struct timespec now;

	while (wants_more())
		for (int i = 0; i < 10000; i++)
			clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

static APART void call_stubs(void)
{
	while (wants_more())
		for (int i = 0; i < 100000; i++)
			sink += labs(i);
}

int main(int argc, char **argv)
{
	int pair[2] = {0};
	pthread_t thread;

	if (argc != 3)
		return 2;
	// Starting is slow in a guest, and does not count.
	wanted_ms = atol(argv[2]) + clock() / 1000;
	if (!strcmp(argv[1], "sort"))
		qsort(pair, 2, sizeof(*pair), compare);
	else if (!strcmp(argv[1], "signal"))
		interrupted(0);
	else if (!strcmp(argv[1], "altstack"))
		interrupted(SA_ONSTACK);
	else if (!strcmp(argv[1], "fiber"))
		run_fiber();
	else if (!strcmp(argv[1], "big"))
		big();
	else if (!strcmp(argv[1], "thread"))
		pthread_create(&thread, NULL, thread_start, NULL), pthread_join(thread, NULL);
	else if (!strcmp(argv[1], "deep"))
		deep(20);
	else if (!strcmp(argv[1], "clock"))
		read_clock();
	else if (!strcmp(argv[1], "stubs"))
		call_stubs();
	else
		work();
	while (read(0, pair, sizeof(pair)) > 0)
		;
	return 0;
}
