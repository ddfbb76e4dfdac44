// Loads COPIES copies of the programs of counted.bpf.c whose names start with the PROGRAMs, and
// prints their ids on a line. The first is the one that it runs. A second is attached, replaces the
// first's function, or becomes its tail call. KEY goes into a name, and CONSTANT into the code.
// It takes orders on standard input, and answers each with a line:
//   run N     run the copies N, 2N, 3N, 4N, N... times; the answer is the sum
//   pin PATH  pin the first copy
// usage: bpf_counted OBJECT KEY CONSTANT COPIES PROGRAM [PROGRAM]
// flags: -lbpf -D_GNU_SOURCE
#include "bpf_workload.h"

static char image[1 << 17];
static size_t size;
static bool is_sleepable;

static void replace(const void *old, const void *new, size_t length)
{
	for (char *at = image; (at = memmem(at, image + size - at, old, length)); at += length)
		memcpy(at, new, length);
}

static void read_image(const char *object, unsigned key, unsigned constant)
{
	FILE *file = fopen(object_path(object), "rb");
	char name[32];

	if (!file)
		err(1, "%s", object_path(object));
	size = fread(image, 1, sizeof(image), file);
	snprintf(name, sizeof(name), "program_%08x", key);
	replace("program_00000000", name, strlen(name));
	replace(&(unsigned){ 0x5ca1ab1e }, &constant, sizeof(constant));
}

// `first` and `from` are the program and the object that were loaded before this one, if any.
static struct bpf_program *load_one(const char *prefix, int first, struct bpf_object **from)
{
	struct bpf_object *object = bpf_object__open_mem(image, size, NULL);
	struct bpf_program *program, *chosen = NULL;

	if (!object)
		err(1, "cannot open the object");
	bpf_object__for_each_program(program, object) {
		bool fits = !strncmp(bpf_program__name(program), prefix, strlen(prefix));

		bpf_program__set_autoload(program, fits);
		chosen = fits ? program : chosen;
	}
	if (!chosen)
		errx(2, "there is no program %s", prefix);
	if (bpf_program__type(chosen) == BPF_PROG_TYPE_EXT)
		bpf_program__set_attach_target(chosen, first, "counted_function");
	if (bpf_object__load(object))
		err(1, "cannot load %s", prefix);
	if (bpf_program__type(chosen) == BPF_PROG_TYPE_SCHED_CLS) {
		if (*from)
			set_tail_call(*from, chosen);
	} else if (bpf_program__type(chosen) == BPF_PROG_TYPE_SYSCALL) {
		is_sleepable = true;
	} else if (!bpf_program__attach(chosen)) {
		err(1, "cannot attach %s", prefix);
	}
	*from = object;
	printf("%u ", program_id(bpf_program__fd(chosen)));
	return chosen;
}

static void run_times(int program, int times)
{
	if (!is_sleepable)
		run(program, times);
	while (is_sleepable && times--)
		if (bpf_prog_test_run_opts(program, NULL))
			err(1, "cannot run the program");
}

int main(int argc, char **argv)
{
	if (argc < 6 || atoi(argv[4]) < 1)
		errx(2, "usage: bpf_counted OBJECT KEY CONSTANT COPIES PROGRAM [PROGRAM]");

	int copies = atoi(argv[4]), *programs = calloc(copies, sizeof(*programs));
	char order[16], argument[PATH_MAX];

	read_image(argv[1], atol(argv[2]), atol(argv[3]));
	for (int i = 0; i < copies; i++) {
		struct bpf_object *object = NULL;

		programs[i] = dup(bpf_program__fd(load_one(argv[5], -1, &object)));
		if (argc > 6)
			load_one(argv[6], programs[i], &object);
		else
			bpf_object__close(object);
	}
	puts("");
	while (!fflush(stdout) && scanf("%15s %4095s", order, argument) == 2) {
		long runs = 0;

		if (!strcmp(order, "pin") && bpf_obj_pin(programs[0], argument))
			err(1, "cannot pin %s", argument);
		for (int i = 0; i < copies && !strcmp(order, "run"); i++) {
			run_times(programs[i], atoi(argument) * (i % 4 + 1));
			runs += atoi(argument) * (i % 4 + 1);
		}
		printf("%ld\n", runs);
	}
	return 0;
}
