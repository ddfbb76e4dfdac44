// Loads programs that no compiler here makes, and runs each. Prints "NAME RESULT...", or
// "NAME refused", and any log of the verifier.
// usage: bpf_assembled SEEDS      programs that are generated from so many seeds
//        bpf_assembled NAME...    see `cases`
// flags: -lbpf
#include "bpf_workload.h"
#include <bpf/btf.h>

// Older headers lack them.
enum { MAY_GOTO = 0xe5, GOTO_REGISTER = 0x0d, JUMP_TABLE = 34 };

static struct bpf_insn code[100000];
static int len;
static char verifier_log[1 << 16];
static int log_level;

static int put(int operation, int to, int from, int offset, int constant)
{
	code[len] = (struct bpf_insn){ operation, to, from, offset, constant };
	return len++;
}

#define SET(to, value) put(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value)
#define ALU(operation, to, from) put(BPF_ALU64 | (operation) | BPF_X, to, from, 0, 0)
#define ALU_K(operation, to, value) put(BPF_ALU64 | (operation) | BPF_K, to, 0, 0, value)
#define STORE(base, offset, from) put(BPF_STX | BPF_MEM | BPF_DW, base, from, offset, 0)
#define LOAD(to, base, offset) put(BPF_LDX | BPF_MEM | BPF_DW, to, base, offset, 0)
#define PACKET_LENGTH(to, context) put(BPF_LDX | BPF_MEM | BPF_W, to, context, 0, 0)
#define IF(operation, left, value) put(BPF_JMP | (operation) | BPF_K, left, 0, 0, value)
#define WIDE(to, kind, value) (put(BPF_LD | BPF_DW | BPF_IMM, to, kind, 0, value), put(0, 0, 0, 0, 0))
#define EXIT() put(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)

static void aim(int jump, int target)
{
	code[jump].off = target - jump - 1;
}

// Uses so many registers from r0 on, and four slots of the stack. r9 counts a loop's turns.
static void statements(int count, int registers, int depth)
{
	static const int operations[] = { BPF_ADD, BPF_SUB, BPF_XOR, BPF_MUL, BPF_ADD, BPF_XOR };

	while (count--) {
		int a = random() % registers, b = random() % registers, slot = -8 - random() % 4 * 8, at;

		switch (random() % (depth < 3 ? 10 : 6)) {
		case 0:
			STORE(10, slot, a);
			break;
		case 1:
			STORE(10, slot, a), ALU(BPF_MOV, a, 10), ALU_K(BPF_ADD, a, slot - 8), LOAD(a, a, 8);
			break;
		case 2:
			LOAD(a, 10, slot);
			break;
		case 6:
		case 7:
			at = put(BPF_JMP32 | BPF_JGT | BPF_X, a, b, 0, 0);
			statements(2, registers, depth + 1);
			if (random() % 2) {
				aim(at, len + 1);
				at = put(BPF_JMP | BPF_JA, 0, 0, 0, 0);
				statements(2, registers, depth + 1);
			}
			aim(at, len);
			break;
		case 8:
			if (depth || registers == 10)
				break;
			SET(9, 2 + random() % 3);
			at = len;
			statements(2, registers, 2);
			ALU_K(BPF_ADD, 9, -1);
			aim(IF(BPF_JNE, 9, 0), at);
			break;
		case 9:
			put(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_ktime_get_ns);
			for (int i = 0; i < 6; i++)
				LOAD(i, 10, -8 - i % 4 * 8);
			break;
		default:
			ALU(operations[random() % 6], a, b), ALU_K(BPF_ADD, a, random());
		}
	}
}

static void generated_function(int registers)
{
	for (int i = 0; i < registers; i++)
		ALU(BPF_MOV, i, 1), ALU_K(BPF_MUL, i, random() | 1);
	for (int slot = -8; slot >= -32; slot -= 8)
		STORE(10, slot, 0);
	statements(10, registers, 0);
	for (int i = 1; i < registers; i++)
		ALU(BPF_XOR, 0, i);
}

static void generated(void)
{
	PACKET_LENGTH(1, 1);
	generated_function(4 + random() % 7);
	ALU(BPF_MOV, 6, 0), ALU(BPF_MOV, 1, 0);
	put(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_CALL, 0, 2), ALU(BPF_ADD, 0, 6), EXIT();
	generated_function(4 + random() % 7);
	EXIT();
}

// With counters, its first jump is too far for 16 bits.
static void far(void)
{
	PACKET_LENGTH(0, 1);

	int jump = IF(BPF_JEQ, 0, 64);

	for (int i = 0; i < 300; i++) {
		put(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1, 1000);
		for (int j = 0; j < 108; j++)
			put(BPF_ALU | BPF_XOR | BPF_K, 0, 0, 0, i + j);
	}
	aim(jump, len), EXIT();
}

// The packets of 64 and 65 bytes leave at the load.
static void classic(void)
{
	ALU(BPF_MOV, 6, 1), put(BPF_LD | BPF_ABS | BPF_B, 0, 0, 0, 65), SET(0, 7), EXIT();
}

// It keeps all registers across a join, and reaches so deep into the stack.
static void crowded(int depth)
{
	PACKET_LENGTH(0, 1);
	for (int i = 1; i < 10; i++)
		SET(i, i);
	put(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 4, 64);
	ALU(BPF_MOV, 9, 10), ALU_K(BPF_ADD, 9, -depth), STORE(9, 0, 0), SET(9, 1);
	for (int i = 1; i < 10; i++)
		ALU(BPF_ADD, 0, i);
	EXIT();
}

static void deep(void)
{
	crowded(496);
}

static void full_stack(void)
{
	crowded(512);
}

static void all_maps(void)
{
	for (int i = 0; i < 64; i++)
		WIDE(0, BPF_PSEUDO_MAP_FD, bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, 4, 1, NULL));
	SET(0, 1), EXIT();
}

// Counters would set the register that it reads.
static void invalid(void)
{
	PACKET_LENGTH(0, 1), IF(BPF_JEQ, 0, 64), ALU(BPF_MOV, 0, 5), EXIT();
}

static void logged(void)
{
	log_level = 2, PACKET_LENGTH(0, 1), IF(BPF_JEQ, 0, 64), EXIT();
}

static void may_goto(void)
{
	PACKET_LENGTH(1, 1), SET(0, 0), put(MAY_GOTO, 0, 0, 3, 0), ALU_K(BPF_ADD, 0, 2);
	ALU_K(BPF_ADD, 1, -1), aim(IF(BPF_JNE, 1, 0), 2), EXIT();
}

static void jump_table(void)
{
	int table = bpf_map_create((int)JUMP_TABLE, NULL, 4, 16, 2, NULL);

	PACKET_LENGTH(2, 1), ALU_K(BPF_AND, 2, 1), ALU_K(BPF_LSH, 2, 3), SET(0, 10);
	WIDE(1, BPF_PSEUDO_MAP_VALUE, table), ALU(BPF_ADD, 1, 2), LOAD(1, 1, 0);
	put(GOTO_REGISTER, 1, 0, 0, 0);
	for (int key = 0; key < 2; key++)
		bpf_map_update_elem(table, &key, (__u32[4]){ ALU_K(BPF_ADD, 0, key + 1) }, 0);
	bpf_map_freeze(table);
	EXIT();
}

static void callback(void)
{
	SET(1, 5), WIDE(2, BPF_PSEUDO_FUNC, 5), SET(3, 0), SET(4, 0);
	put(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_loop), EXIT();
	SET(0, 0), EXIT();
}

// Its second function throws for the packet of 64 bytes.
static void throwing(void)
{
	int id = btf__find_by_name_kind(btf__load_vmlinux_btf(), "bpf_throw", BTF_KIND_FUNC);

	PACKET_LENGTH(1, 1), put(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_CALL, 0, 2), SET(0, 1), EXIT();
	put(BPF_JMP | BPF_JNE | BPF_K, 1, 0, 1, 64), put(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_KFUNC_CALL, 0, id);
	SET(0, 0), EXIT();
}

static void try(const char *name, void (*assemble)(void))
{
	static const char packet[128];
	struct btf *btf = btf__new_empty();
	int kind = btf__add_func_proto(btf, btf__add_int(btf, "int", 4, BTF_INT_SIGNED));
	struct bpf_func_info functions[2] = { { 0, btf__add_func(btf, name, BTF_FUNC_STATIC, kind) } };
	int count = 1;

	len = log_level = verifier_log[0] = 0;
	assemble();
	for (int at = 0; at < len; at++) {
		if ((code[at].code == (BPF_JMP | BPF_CALL) && code[at].src_reg == BPF_PSEUDO_CALL) ||
		    (code[at].code == (BPF_LD | BPF_DW | BPF_IMM) && code[at].src_reg == BPF_PSEUDO_FUNC))
			functions[count++] = (struct bpf_func_info){ at + 1 + code[at].imm,
								     btf__add_func(btf, "inner", BTF_FUNC_STATIC, kind) };
	}
	if (btf__load_into_kernel(btf))
		err(1, "cannot load BTF");

	LIBBPF_OPTS(bpf_prog_load_opts, options, .log_buf = verifier_log, .log_size = sizeof(verifier_log),
		    .log_level = log_level, .prog_btf_fd = btf__fd(btf), .func_info = functions,
		    .func_info_cnt = count, .func_info_rec_size = sizeof(functions[0]));
	int program = bpf_prog_load(BPF_PROG_TYPE_SCHED_CLS, name, "Dual BSD/GPL", code, len, &options);

	printf("%s%s", name, program < 0 ? " refused" : "");
	for (int size = 64; program >= 0 && size < 68; size++)
		printf(" %u", run_on(program, packet, size, 1));
	printf("\n%s", verifier_log);
	btf__free(btf);
	close(program);
}

#define CASE(name) { #name, name }

static const struct {
	const char *name;
	void (*assemble)(void);
} cases[] = { CASE(far),    CASE(classic),  CASE(deep),       CASE(full_stack), CASE(all_maps), CASE(invalid),
	      CASE(logged), CASE(may_goto), CASE(jump_table), CASE(callback),   CASE(throwing) };

int main(int argc, char **argv)
{
	for (int seed = argc == 2 ? atoi(argv[1]) : 0; seed > 0; seed--) {
		srandom(seed);
		try("generated", generated);
	}
	for (int i = 1; i < argc; i++) {
		for (size_t j = 0; j < sizeof(cases) / sizeof(cases[0]); j++) {
			if (!strcmp(argv[i], cases[j].name))
				try(cases[j].name, cases[j].assemble);
		}
	}
	return 0;
}
