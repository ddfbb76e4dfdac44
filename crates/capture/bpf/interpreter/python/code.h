// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Gives each of CPython's code objects its key.
#pragma once
#include "threads.h"

// These hold in every version: see scripts/python-offsets.c.
#define TYPE_BASIC_SIZE 32
#define OBJECT_SIZE 16
#define BYTES_DATA 32
#define STRING_COMPACT (1 << 5)
#define STRING_ASCII (1 << 6)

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

enum code_kind { NO_CODE, HIDDEN_CODE, SHOWN_CODE };

// Leaves the key in `hash`, or 0 if its texts cannot be read.
__noinline int find_python_code(u32 slot, u64 code)
{
	struct walk *walk = walk_in(slot);
	u64 index = mix(0, code) % KNOWN_CODES;
	struct python_layout *at;
	struct python_walk *python;

	if (!walk)
		return NO_CODE;
	at = &walk->interpreter.python;
	python = python_of(walk);
	if (python->known_bits >> index & 1 && python->known[index].code == code) {
		walk->hash = python->known[index].key;
		return SHOWN_CODE;
	}
	if (!read_python_code(walk, code))
		return NO_CODE;
	// Code that never starts is the interpreter's own, such as what follows `__init__`.
	if (at->minor >= 11 &&
	    INT_AT(python->code_words, at->code_first_traceable) >= (s64)python->code_words[2])
		return HIDDEN_CODE;
	if (!identify_python_code(slot, walk, code))
		walk->hash = 0;
	python->known_bits |= 1ULL << index;
	python->known[index].code = code;
	python->known[index].key = walk->hash;
	return SHOWN_CODE;
}
