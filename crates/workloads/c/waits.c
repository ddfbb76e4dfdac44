// Threads that wait in known ways. Each mode is described at its function.
// usage: waits MODE [NUMBER...]
// variant waits_no_frame_pointers: -fomit-frame-pointer
// flags: -fno-optimize-sibling-calls
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
#define US 1000L
#define MS 1000000L

static long numbers[3];
static long deadline;
static pthread_barrier_t gate;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void check(int is_fine, const char *what)
{
	if (!is_fine) {
		perror(what);
		exit(1);
	}
}

static long read_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long now(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

static inline __attribute__((always_inline)) void sleep_for(long ns)
{
	clock_nanosleep(CLOCK_MONOTONIC, 0, &(struct timespec){ ns / 1000000000, ns % 1000000000 }, 0);
}

static FRAME void spin_until(long time)
{
	while (now() < time)
		;
}

// Stays on the Nth of the CPUs that the process may use.
static void pin(int nth)
{
	static cpu_set_t allowed;
	cpu_set_t one;
	int cpu = -1;

	if (!CPU_COUNT(&allowed))
		sched_getaffinity(0, sizeof(allowed), &allowed);
	for (nth %= CPU_COUNT(&allowed); nth >= 0; nth -= CPU_ISSET(cpu, &allowed))
		cpu++;
	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	check(!sched_setaffinity(0, sizeof(one), &one), "sched_setaffinity");
}

static pthread_t start(const char *name, void *(*body)(void *))
{
	pthread_attr_t small;
	pthread_t thread;
	char own[16];

	// A new thread has its maker's name, so this way it never has another.
	prctl(PR_GET_NAME, own);
	prctl(PR_SET_NAME, name);
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	check(!pthread_create(&thread, &small, body, 0), "pthread_create");
	prctl(PR_SET_NAME, own);
	return thread;
}

static FRAME void await_line(void)
{
	char byte;

	check(read(0, &byte, 1) >= 0, "read");
}

#define ACTOR(name, setup, step)                 \
	static FRAME void *name(void *unused)    \
	{                                        \
		setup;                           \
		pthread_barrier_wait(&gate);     \
		pthread_barrier_wait(&gate);     \
		while (now() < deadline) {       \
			step;                    \
		}                                \
		pthread_barrier_wait(&gate);     \
		pause();                         \
		return 0;                        \
	}

ACTOR(sleeper, , sleep_for(50 * MS))
ACTOR(half_busy, , spin_until(now() + 10 * MS); sleep_for(10 * MS))
ACTOR(fighter, pin(0), spin_until(deadline))
ACTOR(restless, prctl(PR_SET_TIMERSLACK, 1), sleep_for(numbers[1] * US))

static FRAME void *in_pause(void *unused)
{
	pause();
	return 0;
}

// MS US: says "ready", and after a line runs one thread of each kind for MS. Then all threads stay
// blocked, and it says "done". The restless one sleeps US at a time.
static void states(void)
{
	pthread_barrier_init(&gate, 0, 6);
	start("blocked", in_pause);
	start("sleeper", sleeper);
	start("half-busy", half_busy);
	start("fighter-1", fighter);
	start("fighter-2", fighter);
	start("restless", restless);
	pthread_barrier_wait(&gate);
	printf("ready %d\n", getpid());
	await_line();
	deadline = now() + numbers[0] * MS;
	pthread_barrier_wait(&gate);
	pthread_barrier_wait(&gate);
	puts("done");
	await_line();
}

// Returns the time that it spent off the CPU.
#define SITE(name)                                                    \
	static FRAME long name(long ns)                               \
	{                                                             \
		long off = -now();                                    \
		off += read_clock(CLOCK_THREAD_CPUTIME_ID);           \
		sleep_for(ns);                                        \
		off -= read_clock(CLOCK_THREAD_CPUTIME_ID);           \
		return off + now();                                   \
	}

SITE(short_site)
SITE(long_site)

// US ROUNDS: sleeps US in short_site and three times that in long_site, and prints both sums.
static FRAME void sites(void)
{
	long shorter = 0, longer = 0;

	prctl(PR_SET_TIMERSLACK, 1);
	for (long round = 0; round < numbers[1]; round++) {
		shorter += short_site(numbers[0] * US);
		longer += long_site(3 * numbers[0] * US);
	}
	printf("%ld %ld\n", shorter, longer);
}

static FRAME void *in_lock(void *unused)
{
	pthread_mutex_lock(&mutex);
	pthread_mutex_unlock(&mutex);
	return 0;
}

static FRAME void *in_pipe(void *unused)
{
	int ends[2];

	check(!pipe(ends) && read(ends[0], ends, 1), "pipe");
	return 0;
}

static FRAME void *in_socket(void *unused)
{
	int ends[2];

	check(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && read(ends[0], ends, 1), "socket");
	return 0;
}

static FRAME void *in_poll(void *unused)
{
	poll(0, 0, -1);
	return 0;
}

static FRAME void *in_sleep(void *unused)
{
	sleep_for(3600000 * MS);
	return 0;
}

static FRAME void *in_wait(void *unused)
{
	wait(0);
	return 0;
}

// Blocks one thread for each reason, says "ready", and exits after a line.
static void reasons(void)
{
	if (fork() == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		in_pause(0);
	}
	pthread_mutex_lock(&mutex);
	start("lock", in_lock);
	start("pipe", in_pipe);
	start("network", in_socket);
	start("poll", in_poll);
	start("sleep", in_sleep);
	start("child", in_wait);
	printf("ready %d\n", getpid());
	await_line();
}

static FRAME void release_lock(void)
{
	pthread_mutex_unlock(&mutex);
}

static FRAME void *holder(void *unused)
{
	for (int round = 0; round < 5; round++) {
		pthread_t waiter;

		pthread_mutex_lock(&mutex);
		waiter = start("waiter", in_lock);
		// glibc marks a mutex that has waiters with 2.
		while (__atomic_load_n(&mutex.__data.__lock, __ATOMIC_RELAXED) != 2)
			sleep_for(MS);
		sleep_for(40 * MS);
		release_lock();
		pthread_join(waiter, 0);
	}
	return 0;
}

// Five waiters in turn block on a mutex that one thread holds.
static void lock(void)
{
	pthread_join(start("holder", holder), 0);
}

// After a line, writes one. Then waits for another.
static FRAME void relay(void)
{
	await_line();
	check(write(1, "\n", 1) == 1, "write");
	await_line();
}

// Sleeps `rounds` times 10 ms, each time on another CPU. Prints the least and the most that its
// life can have lasted.
static void live(const char *name, int rounds, pid_t *pid)
{
	struct clone_args args = { .exit_signal = SIGCHLD };
	long *inner = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	long before = now();

	if (*pid) {
		args.set_tid = (unsigned long)pid;
		args.set_tid_size = 1;
	}
	*pid = syscall(SYS_clone3, &args, sizeof(args));
	check(*pid >= 0, "clone3");
	if (*pid == 0) {
		long first = now();

		prctl(PR_SET_NAME, name);
		for (int round = 0; round < rounds; round++) {
			pin(round);
			sleep_for(10 * MS);
		}
		*inner = now() - first;
		_exit(0);
	}
	waitpid(*pid, 0, 0);
	printf("%s %d %ld %ld\n", name, rounds, *inner, now() - before);
}

// Two children in turn, with one id.
static void lives(void)
{
	pid_t pid = 0;

	live("first", 10, &pid);
	sleep_for(100 * MS);
	live("second", 30, &pid);
	sleep_for(100 * MS);
}

static FRAME void *nap(void *unused)
{
	sleep_for(20 * MS);
	return in_lock(0);
}

// COUNT: so many threads sleep 20 ms, and stay until all exist.
static void threads(void)
{
	pthread_t *all = calloc(numbers[0], sizeof(*all));

	pthread_mutex_lock(&mutex);
	for (long index = 0; index < numbers[0]; index++)
		all[index] = start("one-of-many", nap);
	release_lock();
	for (long index = 0; index < numbers[0]; index++)
		pthread_join(all[index], 0);
}

// COUNT: so many children sleep 20 ms and exit.
static void children(void)
{
	for (long index = 0; index < numbers[0]; index++) {
		pid_t pid = fork();

		check(pid >= 0, "fork");
		if (pid == 0) {
			prctl(PR_SET_NAME, "one-of-many");
			sleep_for(20 * MS);
			_exit(0);
		}
		if (index >= 200)
			wait(0);
	}
	while (wait(0) > 0)
		;
}

// ROUNDS: after a line, two processes on one CPU pass a byte. Prints the nanoseconds of a switch.
static void pingpong(void)
{
	int there[2], back[2];
	char byte = 0;
	long began;

	pin(0);
	check(!pipe(there) && !pipe(back), "pipe");
	printf("ready %d\n", getpid());
	await_line();
	if (fork() == 0) {
		close(there[1]);
		while (read(there[0], &byte, 1) == 1)
			check(write(back[1], &byte, 1) == 1, "write");
		_exit(0);
	}
	began = now();
	for (long round = 0; round < numbers[0]; round++)
		check(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1, "pass");
	printf("%ld\n", (now() - began) / numbers[0] / 2);
	close(there[1]);
	wait(0);
}

static FRAME void await_request(unsigned *seed)
{
	sleep_for(rand_r(seed) % (8 * MS));
}

static FRAME void *worker(void *unused)
{
	unsigned seed = gettid();

	while (now() < deadline)
		await_request(&seed);
	return 0;
}

// MS COUNT: for MS, so many threads sleep 4 ms on average, like a pool that serves requests.
static void pool(void)
{
	pthread_t *all = calloc(numbers[1], sizeof(*all));

	deadline = now() + numbers[0] * MS;
	for (long index = 0; index < numbers[1]; index++)
		all[index] = start("worker", worker);
	for (long index = 0; index < numbers[1]; index++)
		pthread_join(all[index], 0);
}

static FRAME void read_directly(int device, void *page)
{
	for (int block = 0; block < 100; block++)
		check(pread(device, page, 4096, block * 4096) == 4096, "pread");
}

static FRAME void touch_pages(volatile char *pages)
{
	for (int page = 0; page < 100; page++)
		(void)pages[page * 4096];
}

// Reads the block device on standard input, directly and then through a mapping.
static void disk(void)
{
	char *pages = mmap(0, 100 * 4096, PROT_READ, MAP_SHARED, 0, 0);

	check(pages != MAP_FAILED && !madvise(pages, 100 * 4096, MADV_RANDOM), "mmap");
	check(!fcntl(0, F_SETFL, O_DIRECT), "fcntl");
	read_directly(0, aligned_alloc(4096, 4096));
	posix_fadvise(0, 0, 0, POSIX_FADV_DONTNEED);
	touch_pages(pages);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} modes[] = {
		{ "states", states },	  { "sites", sites },	    { "reasons", reasons },
		{ "lock", lock },	  { "relay", relay },	    { "lives", lives },
		{ "threads", threads },	  { "children", children }, { "pingpong", pingpong },
		{ "pool", pool },	  { "disk", disk },
	};

	setlinebuf(stdout);
	for (int index = 2; index < argc && index < 5; index++)
		numbers[index - 2] = atol(argv[index]);
	for (size_t index = 0; argc > 1 && index < sizeof(modes) / sizeof(*modes); index++) {
		if (strcmp(argv[1], modes[index].name) == 0) {
			modes[index].run();
			return 0;
		}
	}
	fputs("usage: waits MODE [NUMBER...]\n", stderr);
	return 2;
}
