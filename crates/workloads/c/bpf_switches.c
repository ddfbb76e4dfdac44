// Sleeps so many times, and prints how often a program at sched_switch saw it leave its CPU.
// usage: bpf_switches SLEEPS
// flags: -lbpf
#include "bpf_workload.h"

int main(int argc, char **argv)
{
	struct bpf_object *object = load(open_object("switches"));
	struct bpf_link *link = bpf_program__attach(bpf_object__find_program_by_name(object, "on_switch"));
	LIBBPF_OPTS(bpf_test_run_opts, once);
	unsigned long long state[2];

	if (argc != 2 || !link || bpf_prog_test_run_opts(first_program(object), &once))
		errx(1, "cannot watch itself");
	for (int sleeps = atoi(argv[1]); sleeps > 0; sleeps--)
		usleep(1000);
	bpf_link__destroy(link);
	if (bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(object, ".bss"), &(int){ 0 }, state))
		err(1, "cannot read the count");
	printf("switches %llu\n", state[0]);
	return 0;
}
