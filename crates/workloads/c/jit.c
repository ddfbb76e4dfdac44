// A JIT that puts two functions at one address, one after the other, and calls each from a function
// of its own. It announces them as asked, then waits for its input to end.
// usage: jit map|dump|none MILLISECONDS-OF-CPU-TIME-FOR-EACH
// flags: -fno-optimize-sibling-calls
#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// Makes a frame, and counts its argument down.
#ifdef __aarch64__
#define MACHINE EM_AARCH64
static const uint32_t code[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#else
#define MACHINE EM_X86_64
static const uint8_t code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#endif

struct record {
	uint32_t kind, len;
	uint64_t time;
};

static FILE *map, *dump;
static char *memory;

static uint64_t now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static FILE *create(const char *pattern)
{
	char path[64];
	FILE *file;

	snprintf(path, sizeof(path), pattern, getpid());
	file = fopen(path, "w+");
	if (!file)
		exit(1);
	return file;
}

static void start_dump(void)
{
	uint32_t header[10] = {0x4a695444, 1, sizeof(header), MACHINE, 0, getpid()};

	dump = create("/tmp/jit-%d.dump");
	fwrite(header, sizeof(header), 1, dump);
	if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) == MAP_FAILED)
		exit(1);
}

static void dump_function(const char *name, uint32_t line)
{
	uint64_t address = (uint64_t)memory, time = now(CLOCK_MONOTONIC);
	struct {
		struct record record;
		uint64_t code, count, address;
		uint32_t line, column;
		char file[8];
	} lines = {{2, sizeof(lines), time}, address, 1, address, line, 0, "hot.src"};
	struct {
		struct record record;
		uint32_t pid, tid;
		uint64_t mapped, address, len, index;
	} load = {{0, sizeof(load) + strlen(name) + 1 + sizeof(code), time},
		  getpid(), getpid(), address, address, sizeof(code), line};

	fwrite(&lines, sizeof(lines), 1, dump);
	fwrite(&load, sizeof(load), 1, dump);
	fwrite(name, strlen(name) + 1, 1, dump);
	fwrite(code, sizeof(code), 1, dump);
}

static inline __attribute__((always_inline)) void run(const char *name, int line, long ms)
{
	uint64_t end;

	memcpy(memory, code, sizeof(code));
	__builtin___clear_cache(memory, memory + sizeof(code));
	if (map)
		fprintf(map, "%lx %zx %s\n", (unsigned long)memory, sizeof(code), name);
	if (dump)
		dump_function(name, line);
	fflush(NULL);
	for (end = now(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000; now(CLOCK_THREAD_CPUTIME_ID) < end;)
		((void (*)(long))memory)(1000000);
}

static __attribute__((noipa)) void call_first(long ms)
{
	run("compiled first", 1, ms);
}

static __attribute__((noipa)) void call_second(long ms)
{
	run("compiled second", 2, ms);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	if (!strcmp(argv[1], "map"))
		map = create("/tmp/perf-%d.map");
	if (!strcmp(argv[1], "dump"))
		start_dump();
	memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return 1;
	call_first(atol(argv[2]));
	call_second(atol(argv[2]));
	while (getchar() != EOF)
		;
	return 0;
}
