// Loads OBJECT.bpf.o and runs its first program. Prints "id ID", and at the end "runs COUNT".
// usage: bpf_run [-w] [-l] [-e] [-s] [-b BYTES] OBJECT MILLISECONDS-OF-CPU-TIME
//   -w  say "waiting" before the load, and wait for a line
//   -l  say "loaded" before the first run, and wait for a line
//   -e  say "done" after the last run, and wait for a line
//   -s  half way, put the object's last program in the slot of its tail call
//   -b  grow the BTF by this many bytes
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

	for (int flag; (flag = getopt(argc, argv, "wlesb:")) != -1;) {
		flags[flag] = true;
		if (flag == 'b')
			padding = atol(optarg);
	}
	if (flags['?'] || argc - optind != 2)
		errx(2, "usage: bpf_run [-w] [-l] [-e] [-s] [-b BYTES] OBJECT MILLISECONDS");

	struct bpf_object *object = open_object(argv[optind]);
	long long half = atol(argv[optind + 1]) * 500000LL;

	grow_btf(object, padding);
	if (flags['w'])
		pause_after("waiting");

	int program = first_program(load(object));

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
