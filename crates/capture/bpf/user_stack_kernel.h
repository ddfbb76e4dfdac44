// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Where a thread's user registers are, and where its stack ends.
#pragma once
#include "base.h"

#define PAGE 4096
#define KERNEL_THREAD 0x200000

// The registers at the start of `struct pt_regs`, and those that a signal's frame saves after its
// `stack_t`, as offsets in words. Go keeps its goroutine in a register.
#if defined(__TARGET_ARCH_arm64)
#define USER_REGISTERS 33
#define USER_SP 31
#define USER_IP 32
#define USER_GOROUTINE 28
#define SIGNAL_SP 52
#define SIGNAL_GOROUTINE 49
#define RED_ZONE 0
// From the top of the signal stack to the frame's `stack_t`: the least, and the steps in which
// larger vector registers move it.
#define SIGNAL_FRAME_LEAST 4560
#define SIGNAL_FRAME_STEP 16
#else
#define USER_REGISTERS 21
#define USER_SP 19
#define USER_IP 16
#define USER_GOROUTINE 1
#define SIGNAL_SP 18
#define SIGNAL_GOROUTINE 9
#define RED_ZONE 128
#define SIGNAL_FRAME_LEAST 944
#define SIGNAL_FRAME_STEP 64
#endif
#define SIGNAL_FRAME_TRIES 640
#define LONGEST_INSTRUCTION 15

// A top that is further away than this is taken for that of another stack.
#define LARGEST_STACK (1 << 20)
// The thread pointer is trusted without a look at the goroutine when it is this near.
#define NEAR_STACK (16 << 10)

// Only used before 5.15, which has no helper to find a task's registers.
const volatile u64 task_stack_bytes = 16384;

enum bpf_func_id___stack { BPF_FUNC_task_pt_regs___stack = 175 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct mm_struct___stack {
	unsigned long start_stack;
	unsigned long start_code;
	unsigned long end_code;
	unsigned long exec_vm;
	void *exe_file;
};
struct thread_struct___stack {
#if defined(__TARGET_ARCH_arm64)
	struct {
		unsigned long tp_value;
	} uw;
#define thread_pointer uw.tp_value
#else
	unsigned long fsbase;
#define thread_pointer fsbase
#endif
};
struct uprobe_task___stack {
	unsigned long vaddr;
	unsigned long xol_vaddr;
};
struct task_struct___stack {
	struct uprobe_task___stack *utask;
	void *stack;
	unsigned int flags;
	struct mm_struct___stack *mm;
	void *signal;
	unsigned long sas_ss_sp;
	unsigned long sas_ss_size;
	struct thread_struct___stack thread;
};
struct pt_regs___stack {
	int unused;
};
#pragma clang attribute pop

static __always_inline struct task_struct___stack *stack_owner(void)
{
	return (void *)bpf_get_current_task();
}

// False for a thread that has no user side.
static __always_inline bool read_user_registers(u64 *registers)
{
	struct task_struct___stack *task = stack_owner();
	void *saved;

	if (BPF_CORE_READ(task, flags) & KERNEL_THREAD || !BPF_CORE_READ(task, mm))
		return false;
	if (bpf_core_enum_value_exists(enum bpf_func_id___stack, BPF_FUNC_task_pt_regs___stack))
		saved = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
	else
		saved = BPF_CORE_READ(task, stack) + task_stack_bytes -
			bpf_core_type_size(struct pt_regs___stack);
	bpf_probe_read_kernel(registers, USER_REGISTERS * 8, saved);
	return registers[USER_IP] != 0;
}

// Within `exec`, the memory is the new program's while the registers are still the old one's.
static __always_inline bool is_between_programs(void)
{
	struct task_struct___stack *task = stack_owner();

	return BPF_CORE_READ(task, mm, end_code) == 0;
}

// The kernel runs a probed instruction as a copy. Returns what `ip` stands for if it is there, or 0.
static __always_inline u64 probed_address(u64 ip)
{
	struct task_struct___stack *task = stack_owner();
	struct uprobe_task___stack *probe;
	u64 advance;

	if (!bpf_core_field_exists(task->utask))
		return 0;
	probe = BPF_CORE_READ(task, utask);
	if (!probe)
		return 0;
	advance = ip - BPF_CORE_READ(probe, xol_vaddr);
	return advance <= LONGEST_INSTRUCTION ? BPF_CORE_READ(probe, vaddr) + advance : 0;
}

// A goroutine starts with the bounds of its stack, whose size is a power of two.
static __always_inline u64 goroutine_top(u64 sp, u64 goroutine)
{
	u64 bounds[2] = {}, size;

	bpf_probe_read_user(bounds, sizeof(bounds), (void *)goroutine);
	size = bounds[1] - bounds[0];
	return sp - bounds[0] < size && !(size & (size - 1)) ? bounds[1] : 0;
}

// The top of the stack that `sp` is in, or 0. C libraries put a thread's own data above its stack.
__noinline u64 stack_top(u64 sp, u64 goroutine)
{
	struct task_struct___stack *task = stack_owner();
	u64 first = BPF_CORE_READ(task, mm, start_stack) + 16, own, top;

	if (first - sp <= LARGEST_STACK)
		return first;
	own = BPF_CORE_READ(task, thread.thread_pointer);
	if (own - sp <= NEAR_STACK)
		return own;
	top = goroutine_top(sp, goroutine);
	if (top && top - sp <= LARGEST_STACK)
		return top;
	return own - sp <= LARGEST_STACK ? own : 0;
}

// The top of the alternate signal stack if `sp` is in it, or 0.
static __always_inline u64 signal_stack_top(u64 sp)
{
	struct task_struct___stack *task = stack_owner();
	u64 base = BPF_CORE_READ(task, sas_ss_sp), size = BPF_CORE_READ(task, sas_ss_size);

	return sp - base < size && base + size - sp <= LARGEST_STACK ? base + size : 0;
}

// The address of the `stack_t` in the frame of the signal that moved the thread to its alternate
// stack, or 0. The frame's size varies with the CPU, so it is known by naming that stack.
__noinline u64 find_signal_frame(u64 top)
{
	struct task_struct___stack *task = stack_owner();
	u64 base = BPF_CORE_READ(task, sas_ss_sp), saved[3];
	u64 at = top / SIGNAL_FRAME_STEP * SIGNAL_FRAME_STEP - SIGNAL_FRAME_LEAST;

	for (int try = 0; try < SIGNAL_FRAME_TRIES; try++, at -= SIGNAL_FRAME_STEP) {
		if (at < base)
			break;
		bpf_probe_read_user(saved, sizeof(saved), (void *)at);
		if (saved[0] == base && saved[2] == top - base)
			return at;
	}
	return 0;
}
