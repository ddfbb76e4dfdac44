// Loads OBJECT.bpf.o and runs its first program. Prints "id ID", and at the end "runs COUNT".
// usage: bpf_run [-w] [-l] [-e] [-s] [-k] [-b BYTES] [-f COUNT] OBJECT MILLISECONDS-OF-CPU-TIME
//   -w  say "waiting" before the load, and wait for a line
//   -l  say "loaded" before the first run, and wait for a line
//   -e  say "done" after the last run, and wait for a line
//   -s  half way, put the object's last program in the slot of its tail call
//   -k  have the kernel do the load, as a light skeleton does; the object must have no maps
//   -b  grow the BTF by this many bytes
//   -f  first load this many empty programs, called filler
// If OBJECT is `-`, it says "waiting" and reads the id of a program that is loaded already.
// flags: -lbpf
#include "bpf_workload.h"
#include <bpf/btf.h>

static void grow_btf(struct bpf_object *object, long bytes)
{
	char name[101];

	for (long i = 0; i < bytes / 100; i++) {
		snprintf(name, sizeof(name), "padding_%080ld", i);
		if (btf__add_int(bpf_object__btf(object), name, 4, 0) < 0)
			err(1, "cannot grow the BTF");
	}
}

static void load_fillers(long count)
{
	const struct bpf_insn nothing[] = { { BPF_ALU64 | BPF_MOV | BPF_K }, { BPF_JMP | BPF_EXIT } };

	raise_file_limit();
	while (count--) {
		if (bpf_prog_load(BPF_PROG_TYPE_SCHED_CLS, "filler", "Dual BSD/GPL", nothing, 2, NULL) < 0)
			err(1, "cannot load a filler");
	}
}

// libbpf makes a BPF program that calls bpf() to load the object, and leaves the result in its context.
static int load_in_kernel(struct bpf_object *object)
{
	struct {
		__u32 size, unused[5];
		int program;
	} context = { sizeof(context) };
	LIBBPF_OPTS(gen_loader_opts, made);
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &context, .ctx_size_in = sizeof(context));

	if (bpf_object__gen_loader(object, &made) || bpf_object__load(object))
		err(1, "cannot make a loader");

	int data = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, sizeof(int), made.data_sz, 1, NULL), loader;
	LIBBPF_OPTS(bpf_prog_load_opts, options, .fd_array = &data, .prog_flags = BPF_F_SLEEPABLE);

	if (bpf_map_update_elem(data, &(int){ 0 }, made.data, BPF_ANY) ||
	    (loader = bpf_prog_load(BPF_PROG_TYPE_SYSCALL, "loader", "Dual BSD/GPL", (void *)made.insns,
				    made.insns_sz / sizeof(struct bpf_insn), &options)) < 0 ||
	    bpf_prog_test_run_opts(loader, &run) || run.retval)
		err(1, "the loader failed with %d", run.retval);
	return context.program;
}

static int ask_for_program(void)
{
	unsigned id;
	int program;

	puts("waiting");
	fflush(stdout);
	if (scanf("%u%*c", &id) != 1 || (program = bpf_prog_get_fd_by_id(id)) < 0)
		errx(1, "expected the id of a program");
	return program;
}

static long run_for(int program, long long ns)
{
	long long end = cpu_ns() + ns;
	long runs = 0;

	for (; cpu_ns() < end; runs += 200)
		run(program, 200);
	return runs;
}

int main(int argc, char **argv)
{
	bool flags[128] = {};
	long padding = 0;

	for (int flag; (flag = getopt(argc, argv, "wleskb:f:")) != -1;) {
		flags[flag] = true;
		if (flag == 'b')
			padding = atol(optarg);
		if (flag == 'f')
			load_fillers(atol(optarg));
	}
	if (flags['?'] || argc - optind != 2)
		errx(2, "usage: bpf_run [-w] [-l] [-e] [-s] [-k] [-b BYTES] [-f COUNT] OBJECT MILLISECONDS");

	struct bpf_object *object = strcmp(argv[optind], "-") ? open_object(argv[optind]) : NULL;
	long long half = atol(argv[optind + 1]) * 500000LL;

	grow_btf(object, padding);
	if (flags['w'])
		pause_after("waiting");

	int program = !object	  ? ask_for_program() :
		      flags['k'] ? load_in_kernel(object) :
				   first_program(load(object));

	printf("id %u\n", program_id(program));
	fflush(stdout);
	if (flags['l'])
		pause_after("loaded");

	long runs = run_for(program, half);

	if (flags['s']) {
		set_tail_call(object, bpf_object__prev_program(object, NULL));
		printf("replaced %lld\n", nanoseconds(CLOCK_MONOTONIC));
	}
	printf("runs %ld\n", runs + run_for(program, half));
	if (flags['e'])
		pause_after("done");
	return 0;
}
