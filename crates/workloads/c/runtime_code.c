// Runs code in memory that is no binary's. It prints a line after each step, and goes on when it
// has read a character or its input has ended.
// usage: runtime_code MODE MILLISECONDS-OF-CPU-TIME-FOR-EACH-RUN
//   anonymous, memfd, zero, sysv, unlinked, file: `compiled first` and then `compiled second` at one
//     address of such memory. With anonymous, a child that is forked between them runs the first.
//   copy, copy-memfd, copy-mremap: the function `moved`, copied to such memory at its own address.
//     Then the thread is renamed `other`, and runs other code there.
// flags: -fno-toplevel-reorder
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// As large as any page.
#define SIZE 65536
#define RX (PROT_READ | PROT_EXEC)
#define RW (PROT_READ | PROT_WRITE)

// Counts its argument down.
#ifdef __aarch64__
static const uint32_t code[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};
#else
static const uint8_t code[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#endif

__attribute__((section("moved_text"), aligned(SIZE), noipa)) void moved(long count)
{
	while (count--)
		asm volatile("");
}
asm(".section moved_text,\"ax\"\n.balign 65536\n.text");

static long milliseconds;

static void *must(void *memory)
{
	if (memory == MAP_FAILED) {
		perror("runtime_code");
		exit(1);
	}
	return memory;
}

static long cpu_time(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static void run(const char *thread, void *function)
{
	prctl(PR_SET_NAME, thread);
	for (long end = cpu_time() + milliseconds; cpu_time() < end;)
		((void (*)(long))function)(1000000);
	// A file's time may lag by a tick.
	usleep(20000);
}

static void step(const char *name)
{
	puts(name);
	fflush(stdout);
	getchar();
}

static int sized(int fd)
{
	if (ftruncate(fd, SIZE))
		must(MAP_FAILED);
	return fd;
}

static void copy_text(const char *mode)
{
	static char saved[SIZE];
	int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
	char *text = (char *)moved;

	memcpy(saved, text, SIZE);
	if (!strcmp(mode, "copy-mremap")) {
		void *copy = memcpy(must(mmap(NULL, SIZE, RW, anonymous, -1, 0)), saved, SIZE);

		must(mremap(copy, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, text));
	} else {
		int fd = strcmp(mode, "copy-memfd") ? -1 : sized(memfd_create("text", 0));

		must(mmap(text, SIZE, RW, MAP_FIXED | (fd < 0 ? anonymous : MAP_SHARED), fd, 0));
		memcpy(text, saved, SIZE);
	}
	__builtin___clear_cache(text, text + SIZE);
	mprotect(text, SIZE, RX);
	step("copied");
	run("copy", text);

	must(mmap(text, SIZE, RW | RX, MAP_FIXED | anonymous, -1, 0));
	memcpy(text, code, sizeof(code));
	__builtin___clear_cache(text, text + SIZE);
	run("other", text);
	step("done");
}

static char *memory_of(const char *mode)
{
	int fd = -1, id;

	if (!strcmp(mode, "sysv")) {
		char *memory = must(shmat(id = shmget(IPC_PRIVATE, SIZE, 0700), NULL, SHM_EXEC));

		shmctl(id, IPC_RMID, NULL);
		return memory;
	}
	if (!strcmp(mode, "memfd"))
		fd = sized(memfd_create("code", 0));
	if (!strcmp(mode, "unlinked") || !strcmp(mode, "file"))
		fd = sized(open("code", O_RDWR | O_CREAT, 0700));
	if (!strcmp(mode, "unlinked"))
		unlink("code");
	id = strcmp(mode, "anonymous") ? MAP_SHARED : MAP_PRIVATE;
	return must(mmap(NULL, SIZE, RW | RX, id | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0));
}

static void compile(const char *mode)
{
	char path[64], *memory = memory_of(mode);
	int forks = !strcmp(mode, "anonymous"), go[2];
	FILE *map;

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	if (!(map = fopen(path, "w")) || pipe(go))
		must(MAP_FAILED);
	memcpy(memory, code, sizeof(code));
	__builtin___clear_cache(memory, memory + sizeof(code));
	fprintf(map, "%lx %zx compiled first\n", (long)memory, sizeof(code));
	fflush(map);
	step("compiled first");
	run("first", memory);
	if (forks && !fork()) {
		if (read(go[0], path, 1) == 1)
			run("child", memory);
		_exit(0);
	}
	usleep(20000);
	fprintf(map, "%lx %zx compiled second\n", (long)memory, sizeof(code));
	fflush(map);
	step("compiled second");
	run("second", memory);
	if (write(go[1], "", 1) == 1)
		wait(NULL);
	unlink(path);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	milliseconds = atol(argv[2]);
	if (!strncmp(argv[1], "copy", 4))
		copy_text(argv[1]);
	else
		compile(argv[1]);
	return 0;
}
