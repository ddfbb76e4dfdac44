// Takes the name THREAD, then spends half its time in a function and half in a BPF program. A test
// replaces the function's name, and the comment in one_line.bpf.o, in copies of both files.
// usage: hostile_names THREAD MILLISECONDS-OF-CPU-TIME
// flags: -lbpf
#include "bpf_workload.h"
#include <sys/prctl.h>

static volatile unsigned long sink;

__attribute__((noipa)) void a_name_that_a_test_replaces_(void)
{
	for (int i = 0; i < 100000; i++)
		sink += i;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: hostile_names THREAD MILLISECONDS");
	if (prctl(PR_SET_NAME, argv[1]))
		err(1, "cannot set the name");

	int program = first_program(load(open_object("one_line")));
	long long half = atol(argv[2]) * 500000LL;

	for (long long end = cpu_ns() + half; cpu_ns() < end;)
		a_name_that_a_test_replaces_();
	for (long long end = cpu_ns() + half; cpu_ns() < end;)
		run(program, 2000);
	return 0;
}
