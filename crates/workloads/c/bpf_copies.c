// Loads COUNT copies of one_line_0000. The first gets half of the runs, and the others share the
// rest as 1:2:3:4:1:2... Prints "ID RUNS" for each at the end.
// usage: bpf_copies [-l] [-e] [-r] COUNT MILLISECONDS-OF-CPU-TIME
//   -l  say "loaded" before the first run, and wait for a line
//   -e  say "done" after the last run, and wait for a line
//   -r  the last number counts rounds over all copies, not milliseconds
// flags: -lbpf
#include "bpf_workload.h"

#define RUNS_FOR_EACH_WEIGHT 16

struct copy {
	int program;
	long weight;
};

int main(int argc, char **argv)
{
	bool flags[128] = {};

	for (int flag; (flag = getopt(argc, argv, "ler")) != -1;)
		flags[flag] = true;
	if (flags['?'] || argc - optind != 2 || atoi(argv[optind]) < 2)
		errx(2, "usage: bpf_copies [-l] [-e] [-r] COUNT MILLISECONDS");

	int count = atoi(argv[optind]);
	struct copy *copies = calloc(count, sizeof(*copies));
	long length = atol(argv[optind + 1]), rounds = 0;

	raise_file_limit();
	for (int i = 0; i < count; i++) {
		struct bpf_object *object = load(open_object("one_line"));

		copies[i].program = dup(first_program(object));
		bpf_object__close(object);
		if (i > 0) {
			copies[i].weight = (i - 1) % 4 + 1;
			copies[0].weight += copies[i].weight;
		}
	}
	if (flags['l'])
		pause_after("loaded");
	for (long long end = cpu_ns() + length * 1000000LL;
	     flags['r'] ? rounds < length : cpu_ns() < end; rounds++) {
		for (int i = 0; i < count; i++)
			run(copies[i].program, copies[i].weight * RUNS_FOR_EACH_WEIGHT);
	}
	for (int i = 0; i < count; i++)
		printf("%u %ld\n", program_id(copies[i].program),
		       rounds * copies[i].weight * RUNS_FOR_EACH_WEIGHT);
	if (flags['e'])
		pause_after("done");
	return 0;
}
