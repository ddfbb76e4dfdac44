// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Reads the current thread's interpreted frames into the draft of a piece of its stack.
#pragma once
#include "kernel.h"
#include "python/frames.h"

// Wakes the recorder for a new process that is named like an interpreter, and again when it maps
// more code. Any other is found in the next round.
static __always_inline void announce(struct mm_struct___stack *mm, u64 start_stack)
{
	u32 name = program_name_start(mm);
	u64 key, *last;

	if (name != PYTHON_NAME_START)
		return;
	key = mix(start_stack, BPF_CORE_READ(mm, exec_vm));
	last = told_at(key % TOLD_SLOTS);
	if (last && *last != key && !bpf_ringbuf_output(&texts, &name, 4, BPF_RB_FORCE_WAKEUP))
		*last = key;
}

// Returns how many bytes it has written, which is 0 for a thread without an interpreter. `futex`
// is what `futex_address` gives.
__noinline int read_interpreted_frames(u32 slot, u64 futex, u64 sp)
{
	struct task_struct___stack *task = stack_owner();
	struct mm_struct___stack *mm = BPF_CORE_READ(task, mm);
	struct program_key key = {
		.start_code = BPF_CORE_READ(mm, start_code),
		.end_code = BPF_CORE_READ(mm, end_code),
		.start_stack = BPF_CORE_READ(mm, start_stack),
	};
	struct interpreter *own, *inherited = bpf_map_lookup_elem(&interpreters, &key);
	struct walk *walk;
	u64 *salt;

	if (!inherited) {
		announce(mm, key.start_stack);
		return 0;
	}
	key.pid = bpf_get_current_pid_tgid() >> 32;
	own = bpf_map_lookup_elem(&interpreters, &key);
	walk = walk_in(slot);
	salt = told_at(TOLD_SLOTS);
	if (!walk || !salt)
		return 0;
	walk->interpreter = *(own ?: inherited);
	walk->header.bias = walk->interpreter.bias;
	walk->header.binary = walk->interpreter.binary;
	walk->header.is_at_lock = false;
	walk->salt = mix(*salt, walk->interpreter.binary);
	walk->count = 0;
	switch (walk->interpreter.language) {
	case LANGUAGE_PYTHON:
		walk_python(slot, walk, futex, sp);
	}
	if (!walk->count && !walk->header.is_at_lock)
		return 0;
	return sizeof(walk->header) + walk->count * sizeof(struct step);
}
