// The main thread causes an exact number of page faults in code that other threads map: a second
// copy of this program's own touch(). One of those threads exists from the start, and the main
// thread starts the other later.
// usage: sibling_maps PAGES
// It first says "ready", and waits for a line. Each copy then touches PAGES pages.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static sem_t may_map;

// It calls nothing and uses no global, so it runs at any address.
__attribute__((noipa)) void touch(volatile char *memory, long size, long step)
{
	for (long at = 0; at < size; at += step)
		memory[at] = 1;
}

// The program itself is the first object.
static int find_offset(struct dl_phdr_info *program, size_t size, void *offset)
{
	for (int i = 0; i < program->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
		size_t within = (size_t)touch - program->dlpi_addr - segment->p_vaddr;

		if (segment->p_type == PT_LOAD && within < segment->p_filesz)
			*(size_t *)offset = segment->p_offset + within;
	}
	return 1;
}

// Returns the copy of touch(). Its pages are populated, so that its own code never faults.
static void *map_copy(void *unused)
{
	int file = open("/proc/self/exe", O_RDONLY);
	struct stat status;
	size_t offset = 0;
	char *copy;

	if (file < 0 || fstat(file, &status))
		err(1, "/proc/self/exe");
	dl_iterate_phdr(find_offset, &offset);
	sem_wait(&may_map);
	copy = mmap(NULL, status.st_size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_POPULATE, file, 0);
	if (copy == MAP_FAILED)
		err(1, "mmap");
	return copy + offset;
}

static void run_copy(pthread_t mapper, long pages)
{
	long page = getpagesize(), size = pages * page;
	char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	void *copy;

	if (memory == MAP_FAILED)
		err(1, "mmap");
	madvise(memory, size, MADV_NOHUGEPAGE);
	sem_post(&may_map);
	pthread_join(mapper, &copy);
	((typeof(touch) *)copy)(memory, size, page);
}

int main(int argc, char **argv)
{
	pthread_t early, late;

	if (argc != 2)
		errx(2, "usage: sibling_maps PAGES");
	sem_init(&may_map, 0, 0);
	pthread_create(&early, NULL, map_copy, NULL);
	dprintf(STDOUT_FILENO, "ready\n");
	getchar();
	run_copy(early, atol(argv[1]));
	pthread_create(&late, NULL, map_copy, NULL);
	run_copy(late, atol(argv[1]));
	return 0;
}
