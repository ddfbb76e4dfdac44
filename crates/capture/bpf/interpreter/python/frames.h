// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Walks the current thread's CPython frames. src/interpreter/python/waiting.rs does the same for
// a thread that is off the CPU.
#pragma once
#include "threads.h"

// "pyth"
#define PYTHON_NAME_START 0x68747970
#define FRAMES_IN_A_RUN 40
#define GIL_BYTES 208

// These hold in every version: see scripts/python-offsets.c.
#define TYPE_BASIC_SIZE 32
#define OBJECT_SIZE 16
#define BYTES_DATA 32
#define STRING_COMPACT (1 << 5)
#define STRING_ASCII (1 << 6)
// A reference on the stack has flags in these bits, since 3.14.
#define REFERENCE_TAGS 3

#define WORD_AT(words, offset) (words)[(offset) / 8 % (sizeof(words) / 8)]
#define INT_AT(words, offset) ((s32 *)(words))[(offset) / 4 % (sizeof(words) / 4)]

static __always_inline bool hash_python_string(u32 slot, struct walk *walk, u64 part, u64 string)
{
	struct python_layout *at = &walk->interpreter.python;
	struct {
		u64 length, hash, state;
	} head;
	u64 width, len;

	if (bpf_probe_read_user(&head, sizeof(head), (void *)string + OBJECT_SIZE))
		return false;
	width = head.state >> 2 & 7;
	len = head.length * width;
	walk->text[part] = (struct text){
		.address = string + (head.state & STRING_ASCII ? at->ascii_size : at->compact_size),
		.len = len < TEXT_BYTES ? len : TEXT_BYTES,
		.width = width,
	};
	return head.state & STRING_COMPACT && hash_text(slot, part);
}

// Leaves the key of the code in `hash`. Callers are mostly in their callees' file.
static __always_inline bool identify_python_code(u32 slot, struct walk *walk, u64 code)
{
	struct python_layout *at = &walk->interpreter.python;
	struct python_walk *python = python_of(walk);
	u64 file = WORD_AT(python->code_words, at->code_file);
	u64 lines = WORD_AT(python->code_words, at->code_lines), len;

	if (file != python->file) {
		python->file = 0;
		walk->hash = walk->salt;
		if (!hash_python_string(slot, walk, TEXT_FILE, file))
			return false;
		python->file = file;
		python->file_hash = walk->hash;
	}
	walk->hash = mix(python->file_hash, code);
	if (!hash_python_string(slot, walk, TEXT_NAME, WORD_AT(python->code_words, at->code_name)))
		return false;
	if (bpf_probe_read_user(&len, sizeof(len), (void *)lines + OBJECT_SIZE))
		len = -1;
	walk->text[TEXT_LINES] = (struct text){ .address = lines + BYTES_DATA, .len = len, .width = 1 };
	if (len > LONGEST_TEXT || !hash_text(slot, TEXT_LINES))
		walk->text[TEXT_LINES] = (struct text){};
	tell_code(slot, INT_AT(python->code_words, at->code_first_line));
	return true;
}

// The type is known by its size: a program that embeds Python may have moved it.
static __always_inline bool read_python_code(struct walk *walk, u64 code)
{
	struct python_walk *python = python_of(walk);
	u64 size = walk->interpreter.python.code_size, type;

	barrier_var(size);
	if (size > sizeof(python->code_words) ||
	    bpf_probe_read_user(python->code_words, size, (void *)code))
		return false;
	type = python->code_words[1];
	if (!type || (type != python->code_type && user_word(type + TYPE_BASIC_SIZE) != size))
		return false;
	python->code_type = type;
	// Without references, it is being freed.
	return (u32)python->code_words[0];
}

// Adds the frame in `frame_words`. False if it is none, or there is no room.
static __always_inline bool add_python_frame(u32 slot, struct walk *walk)
{
	struct python_layout *at = &walk->interpreter.python;
	struct python_walk *python = python_of(walk);
	u64 code = WORD_AT(python->frame_words, at->frame_code) & ~REFERENCE_TAGS;
	s32 instruction;

	if (!read_python_code(walk, code))
		return false;
	if (at->minor >= 11) {
		// Code that never starts is the interpreter's own, such as what follows `__init__`.
		if (INT_AT(python->code_words, at->code_first_traceable) >= (s64)python->code_words[2])
			return true;
		instruction = WORD_AT(python->frame_words, at->frame_instruction) - code - at->code_size;
	} else {
		instruction = INT_AT(python->frame_words, at->frame_instruction) * (at->minor - 8);
	}
	if (!identify_python_code(slot, walk, code))
		walk->hash = 0;
	return add_step(walk, STEP_FRAME, walk->hash, instruction);
}

static __always_inline void find_calling_frame(struct walk *walk)
{
	struct python_layout *at = &walk->interpreter.python;
	struct python_walk *python = python_of(walk);
	u64 outer = user_word(python->cframe + at->cframe_previous);

	python->calling_frame = outer ? user_word(outer + at->cframe_frame) : 0;
}

static __always_inline void leave_cframe(struct walk *walk)
{
	struct python_walk *python = python_of(walk);

	python->frame = python->calling_frame;
	python->cframe = user_word(python->cframe + walk->interpreter.python.cframe_previous);
	find_calling_frame(walk);
}

// Takes `frame`, and moves on to its caller. False at the end, where `frame` is 0 if that was all.
__noinline int step_python(u32 slot)
{
	struct walk *walk = walk_in(slot);
	struct python_walk *python;
	struct python_layout *at;
	u64 size, frame;
	bool is_loop;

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
	is_loop = at->frame_owner && ((u8 *)python->frame_words)[at->frame_owner % 128] >
					     at->last_python_owner;
	if (!is_loop && !add_python_frame(slot, walk))
		return false;
	python->frame = WORD_AT(python->frame_words, at->frame_previous);
	if (at->thread_cframe) {
		if (python->frame != python->calling_frame)
			return true;
		python->anchor = python->cframe;
		leave_cframe(walk);
	} else if (is_loop) {
		python->anchor = frame;
	} else {
		return true;
	}
	add_step(walk, STEP_ANCHOR, python->anchor, 0);
	return true;
}

__noinline int run_python_steps(u32 slot)
{
	for (int step = 0; step < FRAMES_IN_A_RUN; step++)
		if (!step_python(slot))
			return false;
	return true;
}

static __always_inline void run_all_python_steps(u32 slot)
{
	for (int run = 0; run <= MOST_STEPS / FRAMES_IN_A_RUN && run_python_steps(slot); run++)
		;
}

static __always_inline bool is_at_gil(struct walk *walk, u64 futex)
{
	struct python_layout *at = &walk->interpreter.python;
	u64 gil = walk->interpreter.state + at->runtime_gil;

	if (futex && at->interpreter_gil)
		gil = user_word(python_of(walk)->interpreter + at->interpreter_gil);
	return futex && futex - gil < GIL_BYTES;
}

static __always_inline void walk_python(u32 slot, struct walk *walk, u64 futex)
{
	struct python_walk *python = python_of(walk);
	bool is_running = find_python_thread(slot), has_cframes = walk->interpreter.python.thread_cframe;

	walk->header.is_at_lock = is_at_gil(walk, futex);
	if (!is_running)
		return;
	python->anchor = python->code_type = python->file = 0;
	if (has_cframes)
		find_calling_frame(walk);
	run_all_python_steps(slot);
	// A loop that is just starting shows its cframe before it has filled it in.
	if (has_cframes && !python->anchor && walk->count < MOST_STEPS - 1) {
		walk->count = 0;
		leave_cframe(walk);
		run_all_python_steps(slot);
	}
	if (python->frame)
		add_step(walk, STEP_CUT, 0, 0);
}
