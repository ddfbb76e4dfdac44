// A loader that makes its own system calls. It prints all that the kernel tells it.
//
// usage: bpf_by_hand [wait] [nobody] good|bad|table|tiny|probe...
//   wait     says so, and waits for a line or the end of standard input
//   nobody   gives up its privileges
//   good     loads and runs a program of 600 turns, which returns a constant from a frozen map
//   bad      loads a program that reads an unset register, at instruction 1
//   table    loads a program that jumps through a table, which needs Linux 6.19
//   tiny     loads two such programs as small as a library's probe: `probe_pkt`, and one with no name
//   probe    loads what libbpf and bpftrace load to test the kernel
#include <err.h>
#include <errno.h>
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define POINTER(to) ((uintptr_t)(to))
#define LOAD(name, code) load(name, code, sizeof(code) / sizeof(code[0]))

static int bpf(int command, union bpf_attr *attributes)
{
	return syscall(SYS_bpf, command, attributes, sizeof(*attributes));
}

// Returns -1 if the kernel lacks that type.
static int frozen_map(int type, const void *value, unsigned size, unsigned flags)
{
	static union bpf_attr create, update, freeze;
	int map;

	create.map_type = type, create.key_size = 4, create.value_size = size;
	create.max_entries = 1, create.map_flags = flags;
	if ((map = bpf(BPF_MAP_CREATE, &create)) < 0)
		return -1;
	update.map_fd = freeze.map_fd = map;
	update.key = POINTER(&(int){ 0 }), update.value = POINTER(value);
	if (bpf(BPF_MAP_UPDATE_ELEM, &update) || bpf(BPF_MAP_FREEZE, &freeze))
		err(1, "cannot fill the map");
	return map;
}

static void load(const char *name, const struct bpf_insn *code, unsigned count)
{
	static char log[1 << 20], packet[64];
	static union bpf_attr load, run;
	int program;

	load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
	load.insns = POINTER(code), load.insn_cnt = count, load.license = POINTER("Dual BSD/GPL");
	load.log_level = 1, load.log_buf = POINTER(log), load.log_size = sizeof(log);
	snprintf(load.prog_name, sizeof(load.prog_name), "%s", name);
	log[0] = 0;
	program = bpf(BPF_PROG_LOAD, &load);
	printf("%s: descriptor %d, errno %d\n%s", name, program, program < 0 ? errno : 0, log);
	run.test.prog_fd = program;
	run.test.data_in = POINTER(packet), run.test.data_size_in = sizeof(packet);
	if (program >= 0 && !bpf(BPF_PROG_TEST_RUN, &run))
		printf("%s returns %u\n", name, run.test.retval);
}

static void good(void)
{
	int map = frozen_map(BPF_MAP_TYPE_ARRAY, &(int){ 42 }, 4, BPF_F_RDONLY_PROG);
	struct bpf_insn code[] = {
		{ BPF_ALU64 | BPF_MOV | BPF_K, 5, 0, 0, 600 },
		{ BPF_ALU64 | BPF_ADD | BPF_K, 5, 0, 0, -1 },
		{ BPF_JMP | BPF_JNE | BPF_K, 5, 0, -2, 0 },
		{ BPF_LD | BPF_DW | BPF_IMM, 1, BPF_PSEUDO_MAP_VALUE, 0, map },
		{},
		{ BPF_LDX | BPF_MEM | BPF_W, 0, 1, 0, 0 },
		{ BPF_JMP | BPF_EXIT },
	};

	LOAD("good", code);
}

static void bad(void)
{
	struct bpf_insn code[] = {
		{ BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, 0 },
		{ BPF_ALU64 | BPF_MOV | BPF_X, 0, 7, 0, 0 },
		{ BPF_JMP | BPF_EXIT },
	};

	LOAD("bad", code);
}

static void tiny(void)
{
	struct bpf_insn code[] = { { BPF_ALU64 | BPF_MOV | BPF_X, 0, 7 }, { BPF_JMP | BPF_EXIT } };

	LOAD("", code);
	LOAD("probe_pkt", code);
}

static void probe(void)
{
	static struct bpf_insn code[] = { { BPF_ALU64 | BPF_MOV | BPF_K }, { BPF_JMP | BPF_EXIT } };
	static union bpf_attr link_test = { .prog_name = "ksys_read" };

	LOAD("", code);
	link_test.prog_type = BPF_PROG_TYPE_KPROBE;
	link_test.insns = POINTER(code), link_test.insn_cnt = 2, link_test.license = POINTER("GPL");
	bpf(BPF_PROG_LOAD, &link_test);
}

static void table(void)
{
	enum { INSTRUCTION_ARRAY = 34 };
	int map = frozen_map(INSTRUCTION_ARRAY, (unsigned[4]){ 4 }, 16, 0);
	struct bpf_insn code[] = {
		{ BPF_LD | BPF_DW | BPF_IMM, 1, BPF_PSEUDO_MAP_VALUE, 0, map },
		{},
		{ BPF_LDX | BPF_MEM | BPF_DW, 1, 1, 0, 0 },
		{ BPF_JMP | BPF_JA | BPF_X, 1 },
		{ BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, 9 },
		{ BPF_JMP | BPF_EXIT },
	};

	if (map >= 0)
		LOAD("table", code);
}

int main(int count, char **words)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (char **word = words + 1; *word; word++) {
		if (!strcmp(*word, "wait")) {
			puts("waiting");
			getchar();
		} else if (!strcmp(*word, "nobody")) {
			if (setuid(65534))
				err(1, "setuid");
		} else if (!strcmp(*word, "good")) {
			good();
		} else if (!strcmp(*word, "bad")) {
			bad();
		} else if (!strcmp(*word, "table")) {
			table();
		} else if (!strcmp(*word, "tiny")) {
			tiny();
		} else if (!strcmp(*word, "probe")) {
			probe();
		} else {
			errx(2, "what is %s?", *word);
		}
	}
}
