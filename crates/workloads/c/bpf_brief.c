// Loads one_line_0000, one_line_0001 and so on, each with a BTF of its own. Each runs for a
// moment, and is unloaded before the next is loaded. Prints "NAME ID FROM UNTIL" for each: it ran
// only between those monotonic times.
// usage: bpf_brief [COUNT [MICROSECONDS]]
// flags: -lbpf -D_GNU_SOURCE
#include "bpf_workload.h"

#define STEM "one_line_"

static char image[1 << 16];

static size_t read_image(void)
{
	FILE *file = fopen(object_path("one_line"), "rb");

	if (!file)
		err(1, "%s", object_path("one_line"));
	return fread(image, 1, sizeof(image), file);
}

static void renumber(size_t size, int number)
{
	char digits[16], *at = image;

	snprintf(digits, sizeof(digits), "%04d", number % 10000);
	while ((at = memmem(at, image + size - at, STEM, strlen(STEM)))) {
		at += strlen(STEM);
		memcpy(at, digits, 4);
	}
}

int main(int argc, char **argv)
{
	int count = argc > 1 ? atoi(argv[1]) : 500;
	long long life = (argc > 2 ? atol(argv[2]) : 100) * 1000;
	size_t size = read_image();

	for (int i = 0; i < count; i++) {
		renumber(size, i);

		struct bpf_object *object = bpf_object__open_mem(image, size, NULL);

		if (!object)
			err(1, "cannot open the object");

		int program = first_program(load(object));
		long long from = nanoseconds(CLOCK_MONOTONIC), until;
		unsigned id = program_id(program);

		do {
			run(program, 16);
			until = nanoseconds(CLOCK_MONOTONIC);
		} while (until - from < life);
		bpf_object__close(object);
		printf(STEM "%04d %u %lld %lld\n", i % 10000, id, from, until);
	}
	return 0;
}
