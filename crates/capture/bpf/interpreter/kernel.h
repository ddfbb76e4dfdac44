// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the walkers need to know of the current task.
#pragma once
#include "../user_stack_kernel.h"

// Where the user registers have the number and the first argument of a system call.
#if defined(__TARGET_ARCH_arm64)
#define CALL_NUMBER 8
#define CALL_ARGUMENT 0
#define CALL_FUTEX 98
#else
#define CALL_NUMBER 15
#define CALL_ARGUMENT 14
#define CALL_FUTEX 202
#endif

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct qstr___interpreter {
	const unsigned char *name;
};
struct dentry___interpreter {
	struct qstr___interpreter d_name;
};
struct path___interpreter {
	struct dentry___interpreter *dentry;
};
struct file___interpreter {
	struct path___interpreter f_path;
};
struct signal_struct___interpreter {
	int nr_threads;
};
#pragma clang attribute pop

static __always_inline bool is_only_thread(void)
{
	struct task_struct___stack *task = stack_owner();
	struct signal_struct___interpreter *signal = BPF_CORE_READ(task, signal);

	return BPF_CORE_READ(signal, nr_threads) == 1;
}

// The first four bytes of the name of the program's file.
static __always_inline u32 program_name_start(struct mm_struct___stack *mm)
{
	struct file___interpreter *file = BPF_CORE_READ(mm, exe_file);
	u32 name;

	bpf_probe_read_kernel(&name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
	return name;
}

// The address that the thread is in `futex` for, or 0.
static __always_inline u64 futex_address(const u64 *registers)
{
	return registers[CALL_NUMBER] == CALL_FUTEX ? registers[CALL_ARGUMENT] : 0;
}
