// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Copies each new BPF program to user space while its loader is still inside the kernel, so that
// the program cannot be gone first. A copy is a run of pieces from PART_BEGIN to PART_END.
#include "kernel_types.h"

#define KERNEL_TYPE __attribute__((preserve_access_index))

struct btf {
	void *data;
	u32 data_size;
	u32 id;
} KERNEL_TYPE;

struct bpf_map {
	enum bpf_map_type map_type;
	u32 key_size;
	u32 value_size;
	u32 max_entries;
	u32 id;
	u32 btf_key_type_id;
	u32 btf_value_type_id;
	struct btf *btf;
	char name[16];
} KERNEL_TYPE;

struct bpf_insn {
	u64 bits;
};

struct bpf_prog {
	enum bpf_prog_type { BPF_PROG_TYPE_UNSPEC } type;
	u32 len;
	u32 jited_len;
	u8 tag[8];
	void *bpf_func;
	struct bpf_prog_aux *aux;
	struct bpf_insn insnsi[];
} KERNEL_TYPE;

struct bpf_prog_aux {
	u32 id;
	u32 func_cnt;
	u32 used_map_cnt;
	u32 func_info_cnt;
	u32 nr_linfo;
	char name[16];
	struct bpf_prog **func;
	struct bpf_map **used_maps;
	struct btf *btf;
	void *func_info;
	void *linfo;
	void **jited_linfo;
} KERNEL_TYPE;

struct pt_regs {
#ifdef __TARGET_ARCH_arm64
	u64 orig_x0;
	s32 syscallno;
#else
	unsigned long bx;
	unsigned long di;
	unsigned long orig_ax;
#endif
} KERNEL_TYPE;

enum { BPF_PROG_LOAD = 5, PERF_BPF_EVENT_PROG_LOAD = 1 };
enum { MOST_FUNCTIONS = 256, MOST_MAPS = 128 };
enum { SMALL_PIECE = 256, MEDIUM_PIECE = 4096, LARGE_PIECE = 32768, MOST_PIECES = 512 };

enum part {
	PART_BEGIN,
	PART_FUNCTIONS,
	PART_CODE,
	PART_INSTRUCTIONS,
	PART_FUNCTION_INFO,
	PART_LINE_INFO,
	PART_LINE_ADDRESSES,
	PART_MAPS,
	PART_BTF,
	PART_END,
};

// `len` bytes of the part follow.
struct piece {
	u32 program;
	enum part part;
	u64 len;
};

struct copied_program {
	u32 kind;
	u32 btf_id;
	u8 tag[8];
	u8 name[16];
};

struct copied_function {
	u64 address;
	u64 len;
	u8 tag[8];
};

struct copied_map {
	u64 address;
	// Where the value is, if this is an array of one element.
	u64 value_address;
	u32 id;
	u32 kind;
	u32 key_size;
	u32 value_size;
	u32 max_entries;
	u32 btf_id;
	u32 key_type;
	u32 value_type;
	u8 name[16];
};

struct bpf_array {
	char value[0];
} KERNEL_TYPE;

// Puts the shared types in the BTF, from which their Rust side is generated.
const struct {
	struct piece piece;
	struct copied_program program;
	struct copied_function function;
	struct copied_map map;
} shared_types;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} perfbee_copies SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} perfbee_full SEC(".maps");

// The ids of the programs and the BTF objects that were sent lately. Ids count up, so each has the
// slot of its lowest bits.
enum { SENT_SLOTS = 1024 };
u32 sent_programs[SENT_SLOTS];
u32 sent_btf[SENT_SLOTS];

static __always_inline int send_sized(u32 program, u32 part, u64 from, u64 len, const u64 room)
{
	struct piece *piece = bpf_ringbuf_reserve(&perfbee_copies, sizeof(*piece) + room, 0);

	if (!piece)
		return -1;
	*piece = (struct piece){ program, part, len };
	// Keeps the check below in the code, where the verifier needs it.
	barrier_var(len);
	if (len > room || bpf_probe_read_kernel(piece + 1, len, (void *)from)) {
		bpf_ringbuf_discard(piece, BPF_RB_NO_WAKEUP);
		return -1;
	}
	bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
	return 0;
}

// Sends a struct from the stack. It is 0 on success.
#define SEND_VALUE(program_id, which, value)                                                       \
	({                                                                                         \
		struct {                                                                           \
			struct piece piece;                                                        \
			typeof(value) body;                                                        \
		} whole = { { program_id, which, sizeof(value) }, value };                         \
		bpf_ringbuf_output(&perfbee_copies, &whole, sizeof(whole), BPF_RB_NO_WAKEUP);      \
	})

// These are global functions, which the verifier checks once and not once for each turn of a loop.
// Linux 5.10 lets them take only numbers. Each returns 0 on success.
__noinline int send_piece(u32 program, u32 part, u64 from, u64 len)
{
	if (len <= SMALL_PIECE)
		return send_sized(program, part, from, len, SMALL_PIECE);
	if (len <= MEDIUM_PIECE)
		return send_sized(program, part, from, len, MEDIUM_PIECE);
	return send_sized(program, part, from, len, LARGE_PIECE);
}

__noinline int send_rest(u32 program, u32 part, u64 from, u64 left)
{
	if (send_piece(program, part, from, left < LARGE_PIECE ? left : LARGE_PIECE))
		return -1;
	return left > LARGE_PIECE;
}

__noinline int send_bytes(u32 program, u32 part, u64 from, u64 len)
{
	if (!from || !len)
		return 0;
#pragma nounroll
	for (u64 done = 0; done < MOST_PIECES * LARGE_PIECE; done += LARGE_PIECE) {
		int more = send_rest(program, part, from + done, len - done);

		if (more <= 0)
			return more;
	}
	return -1;
}

static __always_inline void *pointer_at(u64 place)
{
	void *pointer = NULL;

	bpf_probe_read_kernel(&pointer, sizeof(pointer), (void *)place);
	return pointer;
}

__noinline int send_function(u32 program, u64 address)
{
	struct bpf_prog *prog = (void *)address;
	struct copied_function function = {
		.address = (u64)BPF_CORE_READ(prog, bpf_func),
		.len = BPF_CORE_READ(prog, jited_len),
	};

	BPF_CORE_READ_INTO(&function.tag, prog, tag);
	return SEND_VALUE(program, PART_FUNCTIONS, function) ||
	       send_bytes(program, PART_CODE, function.address, function.len);
}

__noinline int send_map(u32 program, u64 address)
{
	struct bpf_map *map = (void *)address;
	struct copied_map copy = {
		.address = address,
		.value_address = address + bpf_core_field_offset(struct bpf_array, value),
		.id = BPF_CORE_READ(map, id),
		.kind = BPF_CORE_READ(map, map_type),
		.key_size = BPF_CORE_READ(map, key_size),
		.value_size = BPF_CORE_READ(map, value_size),
		.max_entries = BPF_CORE_READ(map, max_entries),
		.btf_id = BPF_CORE_READ(map, btf, id),
		.key_type = BPF_CORE_READ(map, btf_key_type_id),
		.value_type = BPF_CORE_READ(map, btf_value_type_id),
	};

	BPF_CORE_READ_INTO(&copy.name, map, name);
	return SEND_VALUE(program, PART_MAPS, copy) != 0;
}

__noinline int send_functions(u32 program, u64 list, u32 count)
{
#pragma nounroll
	for (u64 i = 0; i < MOST_FUNCTIONS && i < count; i++) {
		if (send_function(program, (u64)pointer_at(list + i * sizeof(void *))))
			return -1;
	}
	return 0;
}

__noinline int send_maps(u32 program, u64 list, u32 count)
{
#pragma nounroll
	for (u64 i = 0; i < MOST_MAPS && i < count; i++) {
		if (send_map(program, (u64)pointer_at(list + i * sizeof(void *))))
			return -1;
	}
	return 0;
}

__noinline int send_program(u32 id, u64 address)
{
	struct bpf_prog *prog = (void *)address;
	struct bpf_prog_aux *aux = BPF_CORE_READ(prog, aux);
	struct btf *btf = BPF_CORE_READ(aux, btf);
	struct copied_program begin = { BPF_CORE_READ(prog, type), BPF_CORE_READ(btf, id) };
	u64 instructions = address + bpf_core_field_offset(struct bpf_prog, insnsi);
	u32 functions = BPF_CORE_READ(aux, func_cnt);
	u64 lines = BPF_CORE_READ(aux, nr_linfo);
	struct piece end = { id, PART_END };

	BPF_CORE_READ_INTO(&begin.tag, prog, tag);
	BPF_CORE_READ_INTO(&begin.name, aux, name);
	if (SEND_VALUE(id, PART_BEGIN, begin) ||
	    (functions ? send_functions(id, (u64)BPF_CORE_READ(aux, func), functions) :
			 send_function(id, address)) ||
	    send_bytes(id, PART_INSTRUCTIONS, instructions, BPF_CORE_READ(prog, len) * 8ULL) ||
	    send_bytes(id, PART_FUNCTION_INFO, (u64)BPF_CORE_READ(aux, func_info),
		       BPF_CORE_READ(aux, func_info_cnt) * 8ULL) ||
	    send_bytes(id, PART_LINE_INFO, (u64)BPF_CORE_READ(aux, linfo), lines * 16) ||
	    send_bytes(id, PART_LINE_ADDRESSES, (u64)BPF_CORE_READ(aux, jited_linfo), lines * 8) ||
	    send_maps(id, (u64)BPF_CORE_READ(aux, used_maps), BPF_CORE_READ(aux, used_map_cnt)))
		return -1;
	if (btf && sent_btf[begin.btf_id % SENT_SLOTS] != begin.btf_id &&
	    send_bytes(id, PART_BTF, (u64)BPF_CORE_READ(btf, data), BPF_CORE_READ(btf, data_size)))
		return -1;
	if (bpf_ringbuf_output(&perfbee_copies, &end, sizeof(end), BPF_RB_FORCE_WAKEUP))
		return -1;
	if (btf)
		sent_btf[begin.btf_id % SENT_SLOTS] = begin.btf_id;
	return 0;
}

static __always_inline int copy(struct bpf_prog *prog)
{
	u32 id = BPF_CORE_READ(prog, aux, id), zero = 0;
	u64 *overflows;

	if (!id || sent_programs[id % SENT_SLOTS] == id)
		return 0;
	sent_programs[id % SENT_SLOTS] = id;
	if (!send_program(id, (u64)prog))
		return 0;
	overflows = bpf_map_lookup_elem(&perfbee_full, &zero);
	if (overflows)
		__sync_fetch_and_add(overflows, 1);
	return 0;
}

// Sees every load, those that the kernel makes itself too. A run is skipped while another is
// preempted on the same CPU.
SEC("fentry/perf_event_bpf_event")
int perfbee_on_load(u64 *arguments)
{
	if ((u32)arguments[1] != PERF_BPF_EVENT_PROG_LOAD)
		return 0;
	// Read as a number: the verifier does not let a typed pointer become one.
	return copy(pointer_at((u64)arguments));
}

// Takes the place of the above on kernels that cannot trace it. On those, the id is set by now.
SEC("fentry/bpf_prog_kallsyms_add")
int perfbee_on_name(u64 *arguments)
{
	return copy(pointer_at((u64)arguments));
}

static __always_inline bool is_program_load(struct pt_regs *regs)
{
#ifdef __TARGET_ARCH_arm64
	enum { NATIVE = 280, ARM32 = 386 };
	int call = regs->syscallno;

	return (call == NATIVE || call == ARM32) && (u32)regs->orig_x0 == BPF_PROG_LOAD;
#else
	enum { NATIVE = 321, I386 = 357, X32_BIT = 1 << 30 };
	u32 call = regs->orig_ax & ~X32_BIT;
	u32 native_command = regs->di, i386_command = regs->bx;

	return (call == NATIVE && native_command == BPF_PROG_LOAD) ||
	       (call == I386 && i386_command == BPF_PROG_LOAD);
#endif
}

// Needs no fentry, but runs at the end of every system call.
SEC("tp_btf/sys_exit")
int BPF_PROG(perfbee_on_call, struct pt_regs *regs, long fd)
{
	struct task_struct *task;
	struct file *file;
	union {
		char text[8];
		u64 bits;
	} name = {}, wanted = { { 'b', 'p', 'f', '-', 'p', 'r', 'o', 'g' } };

	if (fd < 0 || !is_program_load(regs))
		return 0;
	task = (void *)bpf_get_current_task();
	file = pointer_at((u64)BPF_CORE_READ(task, files, fdt, fd) + fd * sizeof(void *));
	// Another thread may have closed the descriptor and reused its number.
	bpf_probe_read_kernel(&name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
	if (name.bits != wanted.bits)
		return 0;
	return copy(BPF_CORE_READ(file, private_data));
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
