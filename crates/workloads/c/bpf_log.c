// Loads one program of an object with the verifier's whole log, and does nothing else. Prints the
// program's instructions in hexadecimal, and with -l the log.
// usage: bpf_log [-l] FILE PROGRAM
// flags: -lbpf
#include "bpf_workload.h"

#define LOG_BYTES (UINT_MAX >> 2)

int main(int argc, char **argv)
{
	bool prints = argc == 4 && !strcmp(argv[1], "-l");
	struct bpf_program *program, *other;
	char *log = calloc(LOG_BYTES, 1);
	struct bpf_object *object;

	if (argc != 3 + prints || !log)
		errx(2, "usage: bpf_log [-l] FILE PROGRAM");
	libbpf_set_print(NULL);
	if (!(object = bpf_object__open(argv[argc - 2])) ||
	    !(program = bpf_object__find_program_by_name(object, argv[argc - 1])))
		err(1, "cannot open %s", argv[argc - 1]);
	bpf_object__for_each_program(other, object)
		bpf_program__set_autoload(other, other == program);
	bpf_program__set_log_level(program, 2 | 4);
	bpf_program__set_log_buf(program, log, LOG_BYTES);
	if (bpf_object__load(object) && !*log)
		err(1, "cannot load %s", argv[argc - 1]);
	for (size_t at = 0; prints && at < 8 * bpf_program__insn_cnt(program); at++)
		printf("%02x", ((unsigned char *)bpf_program__insns(program))[at]);
	if (prints)
		printf("\n%s", log);
}
