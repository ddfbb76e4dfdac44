// Burns CPU time in heavy() and light(), three to one, both called from work().
// usage: spin MILLISECONDS-OF-CPU-TIME
// flags: -fno-shrink-wrap
// variant spin_no_frame_pointers: -fomit-frame-pointer
// variant spin_frameless: -DFRAMELESS
#include <stdlib.h>
#include <time.h>

#define ROUND 100000

static volatile unsigned long sink;

#ifdef FRAMELESS
#define keep_frame()
#else
// Gives each function a frame of its own, which the compiler leaves out of a plain leaf.
static __attribute__((noipa)) void keep_frame(void)
{
}
#endif

// Both loops start on a cache line, so that a turn costs the same in each.
__attribute__((noipa, aligned(64))) void heavy(void)
{
	keep_frame();
	for (int i = 0; i < 3 * ROUND; i++)
		sink += i;
}

__attribute__((noipa, aligned(64))) void light(void)
{
	keep_frame();
	for (int i = 0; i < ROUND; i++)
		sink += i;
}

static long cpu_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

__attribute__((noipa)) void work(long ms)
{
	while (cpu_ms() < ms) {
		heavy();
		light();
	}
}

int main(int argc, char **argv)
{
	work(argc > 1 ? atol(argv[1]) : 500);
	return 0;
}
