// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the recorder and the walkers of interpreted frames tell each other.
#pragma once
#include "../base.h"
#include "python/layout.h"

#define MOST_STEPS 1500
#define TEXT_BYTES 2048

enum language { LANGUAGE_PYTHON };

// A program as it was loaded. A fork keeps this and an exec changes it, so neither needs a hook.
struct program_key {
	u64 start_code;
	u64 end_code;
	u64 start_stack;
	// 0, or a process's id: forks may each load an interpreter of their own.
	u64 pid;
};

struct interpreter {
	// What is added to the addresses in its binary.
	u64 bias;
	// Where its global state is.
	u64 state;
	// The recorder's number for its binary.
	u32 binary;
	u32 language;
	struct python_layout python;
};

enum step_kind {
	// `value` is the key of its code, or 0. `instruction` is an offset in bytes.
	STEP_FRAME,
	// The same, for one that no native frame runs: it passes something on to the frame before it.
	STEP_DELEGATING_FRAME,
	// The frames before this are run by the native frame that holds the stack address `value`, or,
	// if that is 0, by the next one that runs frames.
	STEP_ANCHOR,
	// There are more frames, which do not fit or could not be read.
	STEP_CUT,
};

struct step {
	u64 value;
	s32 instruction;
	u32 kind;
};

// Steps follow, from the innermost frame on.
struct steps_header {
	u64 bias;
	u32 binary;
	// The thread is in a system call on the interpreter's global lock.
	u32 is_at_lock;
};

enum text_part { TEXT_NAME, TEXT_FILE, TEXT_LINES, TEXT_PARTS };

// Describes code, a piece at a time. Text follows.
struct text_header {
	u64 key;
	u32 binary;
	s32 first_line;
	u32 part;
	// The bytes of one character, or 0 if the text cannot be had.
	u32 width;
	u32 offset;
	u32 total;
};
