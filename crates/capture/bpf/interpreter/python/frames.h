// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Walks the current thread's CPython frames. src/interpreter/python/waiting.rs does the same for
// a thread that is off the CPU.
#pragma once
#include "code.h"
#include "throw.h"

// "pyth"
#define PYTHON_NAME_START 0x68747970
#define GIL_BYTES 208
// A reference on the stack has flags in these bits, since 3.14.
#define REFERENCE_TAGS 3
// Stands for a caller that there must be, and that is not known.
#define UNKNOWN_FRAME 1

// Adds the frame in `frame_words`. False if it is none, or there is no room.
static __always_inline bool add_python_frame(u32 slot, struct walk *walk, bool delegates)
{
	struct python_layout *at = &walk->interpreter.python;
	struct python_walk *python = python_of(walk);
	u64 code = WORD_AT(python->frame_words, at->frame_code) & ~REFERENCE_TAGS;
	enum code_kind kind = find_python_code(slot, code);
	s32 instruction;

	if (kind != SHOWN_CODE)
		return kind == HIDDEN_CODE;
	if (at->minor >= 11)
		instruction = WORD_AT(python->frame_words, at->frame_instruction) - code - at->code_size;
	else
		instruction = INT_AT(python->frame_words, at->frame_instruction) * (at->minor - 8);
	return add_step(walk, delegates ? STEP_DELEGATING_FRAME : STEP_FRAME, walk->hash, instruction);
}

// Nothing calls the loop of the root cframe's callee, nor that of a greenlet's.
static __always_inline void find_calling_frame(struct walk *walk)
{
	struct python_layout *at = &walk->interpreter.python;
	struct python_walk *python = python_of(walk);
	u64 outer = user_word(python->cframe + at->cframe_previous);

	python->calling_frame = outer ? user_word(outer + at->cframe_frame) : 0;
	if (!python->calling_frame && !is_root_cframe(python, outer) &&
	    !is_root_cframe(python, user_word(outer + at->cframe_previous)))
		python->calling_frame = UNKNOWN_FRAME;
}

static __always_inline void leave_cframe(struct walk *walk)
{
	struct python_walk *python = python_of(walk);

	python->frame = python->calling_frame;
	python->cframe = user_word(python->cframe + walk->interpreter.python.cframe_previous);
	if (python->frame)
		find_calling_frame(walk);
}

// Takes `frame`, and moves on to its caller. False at the end, where `frame` is 0 if that was all.
__noinline int step_python(u32 slot)
{
	struct walk *walk = walk_in(slot);
	struct python_walk *python;
	struct python_layout *at;
	bool is_loop, is_entry, delegates;
	u64 size, frame, anchor;

	if (!walk)
		return false;
	at = &walk->interpreter.python;
	python = python_of(walk);
	frame = python->frame;
	size = at->frame_size;
	barrier_var(size);
	if (!frame || size > sizeof(python->frame_words) ||
	    bpf_probe_read_user(python->frame_words, size, (void *)frame))
		return false;
	is_loop = at->frame_owner &&
		  BYTE_AT(python->frame_words, at->frame_owner) > at->last_python_owner;
	delegates = is_delegating(walk, frame);
	if (!is_loop && !add_python_frame(slot, walk, delegates))
		return false;
	python->frame = WORD_AT(python->frame_words, at->frame_previous);
	if (delegates) {
		python->frame = python->frame ?: find_unlinked_caller(slot, walk, frame) ?: UNKNOWN_FRAME;
		return true;
	}
	is_entry = is_loop || (at->frame_is_entry && BYTE_AT(python->frame_words, at->frame_is_entry));
	if (python->cframe) {
		if (python->frame != python->calling_frame)
			return python->has_left_loop || !is_entry;
		anchor = python->cframe;
		leave_cframe(walk);
	} else if (is_entry || (at->frame_is_entry && !python->has_left_loop)) {
		anchor = is_loop ? frame : 0;
	} else {
		return true;
	}
	python->has_left_loop = true;
	add_step(walk, STEP_ANCHOR, anchor, 0);
	return true;
}

DEFINE_LOOP(step_python, 40, MOST_STEPS / 40 + 1)

// Whether the innermost cframe agrees with its frames, or it is too late to start again.
__noinline int take_python_frames(u32 slot)
{
	struct walk *walk = walk_in(slot);

	if (!walk)
		return true;
	walk->count = 0;
	REPEAT(step_python, slot);
	return python_of(walk)->has_left_loop || walk->count >= MOST_STEPS - 1;
}

static __always_inline bool is_at_gil(struct walk *walk, u64 futex)
{
	struct python_layout *at = &walk->interpreter.python;
	u64 gil = walk->interpreter.state + at->runtime_gil;

	if (futex && at->interpreter_gil)
		gil = user_word(python_of(walk)->interpreter + at->interpreter_gil);
	return futex && futex - gil < GIL_BYTES;
}

static __always_inline void walk_python(u32 slot, struct walk *walk, u64 futex, u64 sp)
{
	struct python_walk *python = python_of(walk);
	u64 innermost;
	bool is_running;

	python->cframe = 0;
	is_running = find_python_thread(slot);
	walk->header.is_at_lock = is_at_gil(walk, futex);
	if (!is_running)
		return;
	python->has_left_loop = python->known_bits = python->code_type = python->file = 0;
	begin_searches(&python->search, sp);
	innermost = python->frame;
	if (python->cframe)
		find_calling_frame(walk);
	// A loop that is just starting shows its cframe before it has filled it in. Either its frame is
	// not there yet, or its link to the others: it has one frame then, and the rest have marks.
	if (!take_python_frames(slot) && python->cframe) {
		leave_cframe(walk);
		walk->count = 0;
		if (python->frame && !take_python_frames(slot) && innermost) {
			python->cframe = 0;
			python->frame = innermost;
			take_python_frames(slot);
		}
	}
	if (python->frame)
		add_step(walk, STEP_CUT, 0, 0);
}
