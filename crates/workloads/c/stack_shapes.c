// Works under stacks that are hard to copy or to unwind, one shape after another. It has no frame
// pointers, so only its tables lead to the callers.
// usage: stack_shapes MILLISECONDS-OF-CPU-TIME-EACH SHAPE...
// flags: -fomit-frame-pointer -fno-optimize-sibling-calls -fno-stack-clash-protection -Wl,--build-id -ldl
// variant stack_shapes_fp: -fno-omit-frame-pointer
// variant stack_shapes.so: -shared -fPIC -DLIBRARY
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <linux/bpf.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define KEEP(memory) asm volatile("" : : "r"(memory) : "memory")

#ifdef LIBRARY
APART void in_library(void (*callback)(void))
{
	callback();
}
#else

#define HITS 100

static volatile unsigned long sink;
static long wanted_us;
static char **arguments;

static long cpu_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// A leaf, which makes no frame even with frame pointers.
static APART void burn(void)
{
	for (int i = 0; i < 200000; i++)
		sink += i;
}

static APART void work(void)
{
	for (long end = cpu_us() + wanted_us; cpu_us() < end;)
		burn();
}

static APART void plain(void)
{
	work();
}

static APART void large(void)
{
	char frame[100000];

	memset(frame, 1, sizeof(frame));
	KEEP(frame);
	work();
}

// Most pages of this frame are not in memory.
static APART void sparse(void)
{
	char frame[400000];

	madvise((void *)((unsigned long)frame / 65536 * 65536 + 65536), 4 * 65536, MADV_DONTNEED);
	work();
	KEEP(frame);
}

static APART void level(int levels)
{
	char frame[100];

	KEEP(frame);
	levels > 1 ? level(levels - 1) : work();
}

static APART void deep(void)
{
	level(500);
}

static APART void *in_thread(void *unused)
{
	large();
	return NULL;
}

static APART void thread(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, in_thread, NULL);
	pthread_join(thread, NULL);
}

static APART void handler(int number)
{
	work();
}

static APART void signalled(void)
{
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handler }, NULL);
	raise(SIGUSR1);
}

static APART void altstack(void)
{
	sigaltstack(&(stack_t){ .ss_sp = malloc(100001), .ss_size = 100001 }, NULL);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK }, NULL);
	raise(SIGUSR1);
}

static APART void in_fiber(void)
{
	work();
}

static APART void fiber(void)
{
	static ucontext_t own, other;

	getcontext(&other);
	other.uc_stack = (stack_t){ .ss_sp = malloc(65536), .ss_size = 65536 };
	other.uc_link = &own;
	makecontext(&other, in_fiber, 0);
	swapcontext(&own, &other);
}

static APART void read_clock(void)
{
	struct timespec now;

	for (int i = 0; i < 10000; i++)
		clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

static APART void vdso(void)
{
	for (long end = cpu_us() + wanted_us; cpu_us() < end;)
		read_clock();
}

// The code makes a frame, as a JIT's does, and calls its argument.
static APART void jit(void)
{
#ifdef __aarch64__
	static const unsigned code[] = { 0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0 };

	// Nothing says how large a JIT's frame is here, so its caller needs a frame pointer too.
	KEEP(__builtin_frame_address(0));
#else
	static const unsigned char code[] = { 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3 };
#endif
	char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(memory, code, sizeof(code));
	mprotect(memory, 4096, PROT_READ | PROT_EXEC);
	__builtin___clear_cache(memory, memory + sizeof(code));
	((void (*)(void (*)(void)))memory)(work);
}

// The kernel keeps BPF programs from running on perf events while it copies the value.
static APART void update_map(void)
{
	static char value[1 << 20];
	union bpf_attr create = { .map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4,
				  .value_size = sizeof(value), .max_entries = 1 };
	union bpf_attr update = { .key = (unsigned long)value, .value = (unsigned long)value };

	// Before Linux 5.11, a map counts as locked memory.
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
	update.map_fd = syscall(SYS_bpf, BPF_MAP_CREATE, &create, sizeof(create));
	for (long end = cpu_us() + wanted_us; cpu_us() < end;) {
		if (syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &update, sizeof(update)))
			err(1, "bpf");
	}
}

// Takes the library's path.
static APART void library(void)
{
	void *loaded = dlopen(*arguments++, RTLD_NOW);

	if (!loaded)
		errx(1, "%s", dlerror());
	((void (*)(void (*)(void)))dlsym(loaded, "in_library"))(work);
	dlclose(loaded);
}

// Takes a program's path, and runs its `plain` for 5 ms at a time.
static APART void brief(void)
{
	char *program = *arguments++;

	for (long run = 0; run < wanted_us / 5000; run++) {
		if (fork() == 0) {
			execl(program, program, "5", "plain", NULL);
			err(1, "%s", program);
		}
		wait(NULL);
	}
}

// Takes a path.
static APART void delete(void)
{
	if (unlink(*arguments++))
		err(1, "unlink");
}

// The text is on the stack, and nowhere else.
static APART void secret(void)
{
	volatile char text[27];

	for (int i = 0; i < 26; i++)
		text[i] = 'z' - i;
	work();
	KEEP(text);
}

// A page fault and a system call, with the same registers under either caller.
static APART void hit(volatile char *page)
{
	*page = 1;
	syscall(SYS_getppid);
}

static APART void left(char *page)
{
	hit(page);
}

static APART void right(char *page)
{
	hit(page);
}

// Twice as many on the right.
static APART void hits(void)
{
	long size = sysconf(_SC_PAGESIZE);
	char *pages = mmap(NULL, 3 * HITS * size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise(pages, 3 * HITS * size, MADV_NOHUGEPAGE);
	for (int i = 0; i < 3 * HITS; i++)
		(i % 3 ? right : left)(pages + i * size);
}

// Says that it has come so far, and waits for a line.
static APART void pause_here(void)
{
	char line;

	if (write(1, "\n", 1) != 1 || read(0, &line, 1) < 0)
		err(1, "pause");
}

#define SHAPE(name) { #name, name }
static const struct {
	const char *name;
	void (*run)(void);
} shapes[] = {
	SHAPE(plain), SHAPE(large), SHAPE(sparse), SHAPE(deep), SHAPE(thread), SHAPE(signalled),
	SHAPE(altstack), SHAPE(fiber), SHAPE(vdso), SHAPE(jit), SHAPE(update_map), SHAPE(library),
	SHAPE(brief), SHAPE(delete), SHAPE(secret), SHAPE(hits), { "pause", pause_here },
};

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	wanted_us = atol(argv[1]) * 1000;
	for (arguments = argv + 2; *arguments;) {
		size_t count = sizeof(shapes) / sizeof(*shapes), shape = 0;

		while (shape < count && strcmp(shapes[shape].name, *arguments))
			shape++;
		if (shape == count)
			errx(2, "no shape %s", *arguments);
		arguments++;
		shapes[shape].run();
	}
	return 0;
}
#endif
