// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Taking the current thread's stacks, and sending them.
#pragma once
#include "offcpu_kernel.h"
#include "offcpu_types.h"

// One for waits, and one for wakers.
#define STACK_DRAFTS 2
#include "user_stack.h"

#define BPF_F_USER_STACK (1 << 8)
#define BPF_RB_AVAIL_DATA 0
#define MAX_STACK_PAGES 17
// Enough to get out of libc's wrappers, to where frame pointers take over.
#define WRAPPER_BYTES 512

// How much of the user stack to copy. Where frame pointers are followed, it is for when they fail.
const volatile u32 stack_limit = PAGE;
const volatile bool frame_pointers = true;
// The recorder unwinds. It gets all of the stack that is in use, unless nothing may be copied.
const volatile bool whole_stacks = false;
const volatile u64 ring_bytes = 0;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, PAGE);
} ring SEC(".maps");

// Two messages for each CPU, since a waker may interrupt a wait's. A per-CPU map is too small.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, 4);
	__uint(value_size, sizeof(struct stack_message) + 2 * FRAME_BYTES + PAGE);
} drafts SEC(".maps");

static __always_inline struct stack_message *draft(enum message_kind kind)
{
	u32 index = bpf_get_smp_processor_id() * 2 + kind;

	return bpf_map_lookup_elem(&drafts, &index);
}

// The reader sleeps until the ring is an eighth full. What matters less may fill less of it.
enum quarters { FOR_PIECES = 2, FOR_SAMPLES, FOR_TOTALS };

static __always_inline bool send(void *message, u64 size, enum quarters room)
{
	u64 used = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
	u64 wake = used > ring_bytes / 8 ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;

	if (used > ring_bytes / 4 * room)
		return false;
	return bpf_ringbuf_output(&ring, message, size, wake) == 0;
}

// All CPUs share the ring, so the serial gets the CPU's number too.
static bool send_piece(void *ctx, struct stack_piece *piece, u64 size)
{
	u64 serial = piece->header.serial << 16 >> 16, cpu = bpf_get_smp_processor_id();
	struct stack_message *message = draft(serial & MESSAGE_WAKER);

	if (!message)
		return false;
	message->pieces = piece->header.serial = cpu << 48 | serial | MESSAGE_PIECE;
	return send(piece, size, FOR_PIECES);
}

static __always_inline bool has_registers_helper(void)
{
	return bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs);
}

static __always_inline u64 *saved_registers(struct task_struct *task)
{
	if (has_registers_helper())
		return (u64 *)bpf_task_pt_regs(task);
	return BPF_CORE_READ(task, stack) + task_stack_bytes -
	       bpf_core_type_size(struct pt_regs___size);
}

static __always_inline struct task_struct *current_task(void)
{
	if (has_registers_helper())
		return bpf_get_current_task_btf();
	return (void *)bpf_get_current_task();
}

// False for a thread that has no user side, or is exiting and has let go of it.
static __always_inline bool read_registers(struct task_struct *task, u64 *registers)
{
	struct task_struct___stack *owner = (void *)task;

	if (BPF_CORE_READ(task, flags) & PF_KTHREAD || !BPF_CORE_READ(owner, mm))
		return false;
	bpf_probe_read_kernel(registers, USER_REGISTERS * 8, saved_registers(task));
	return registers[USER_IP] != 0;
}

static __always_inline void find_stack_tops(struct task_struct *task, struct open_wait_stack *stack)
{
	struct task_struct___stack *owner = (void *)task;

	stack->start_stack = BPF_CORE_READ(owner, mm, start_stack);
	stack->thread_data = BPF_CORE_READ(owner, thread.thread_pointer);
	stack->signal_stack = BPF_CORE_READ(owner, sas_ss_sp);
	stack->signal_stack_size = BPF_CORE_READ(owner, sas_ss_size);
}

static __always_inline bool is_in_system_call(struct task_struct *task)
{
	s32 number = -1;

	bpf_probe_read_kernel(&number, sizeof(number), saved_registers(task) + SYSTEM_CALL_INDEX);
	return number >= 0;
}

static __always_inline u64 take_frames(void *ctx, void *to, u64 flags)
{
	long bytes = bpf_get_stack(ctx, to, FRAME_BYTES, flags);

	barrier_var(bytes);
	return bytes < 0 || bytes > FRAME_BYTES ? 0 : bytes;
}

// Page by page, since a read that runs past the end of the stack fails whole.
static __always_inline u64 copy_stack(void *to, u64 from, u64 wanted)
{
	u64 done = 0;

	for (int page = 0; page < MAX_STACK_PAGES; page++) {
		u64 chunk = PAGE - (from + done) % PAGE;

		if (chunk > wanted - done)
			chunk = wanted - done;
		barrier_var(chunk);
		barrier_var(done);
		if (chunk == 0 || chunk > PAGE || done >= stack_limit)
			break;
		if (bpf_probe_read_user(to + done, chunk, (void *)from + done))
			break;
		done += chunk;
	}
	return done;
}

// The message must have the current thread's registers.
static __always_inline bool send_with_stacks(void *ctx, struct stack_message *message,
					     enum message_kind kind)
{
	u64 kernel, user = 0, stack = 0, wanted = stack_limit, size;
	void *tail = message + 1;

	message->pieces = 0;
	if (whole_stacks && stack_limit && message->has_registers)
		send_user_stack(ctx, kind);
	kernel = take_frames(ctx, tail, 0);
	if (message->has_registers) {
		if (frame_pointers)
			user = take_frames(ctx, tail + kernel, BPF_F_USER_STACK);
		if (user >= 3 * 8)
			wanted = WRAPPER_BYTES;
		if (!whole_stacks)
			stack = copy_stack(tail + kernel + user, message->registers[USER_SP], wanted);
	}
	message->kernel_bytes = kernel;
	message->user_bytes = user;
	message->stack_bytes = stack;
	size = sizeof(*message) + kernel + user + stack;
	barrier_var(size);
	if (size > sizeof(*message) + 2 * FRAME_BYTES + stack_limit)
		return false;
	return send(message, size, FOR_SAMPLES);
}
