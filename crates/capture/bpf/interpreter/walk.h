// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the walker of any language uses: its scratch memory, its output, and keys for code.
//
// Code dies, and other code gets its address, and often those of its names too. So a key is a hash
// of the text itself, and the text is copied while the thread still runs the code.
#pragma once
#include "maps.h"

#define RINGBUF_USED 0
#define LONGEST_TEXT (256 << 10)
// Of a line table. Of a name, all TEXT_BYTES count.
#define HASHED_LINE_BYTES 256

struct text {
	u64 address;
	u32 len;
	u32 width;
};

struct walk {
	struct steps_header header;
	struct step steps[MOST_STEPS];

	struct interpreter interpreter;
	u64 count;
	u64 salt;
	u64 hash;
	// The code of the frame at hand.
	struct text text[TEXT_PARTS];
	struct text_header message;
	u64 words[TEXT_BYTES / 8 + 1];
	// The language's own.
	u64 scratch[200];
};

_Static_assert(sizeof(struct walk) <= PIECE_BYTES, "it lives in the draft of a piece");

static __always_inline struct walk *walk_in(u32 slot)
{
	struct stack_draft *draft = bpf_map_lookup_elem(&stack_drafts, &slot);

	if (!draft)
		return 0;
	// The verifier lets nothing be added before the check.
	barrier_var(draft);
	return (struct walk *)draft->piece.bytes;
}

// 0 if it cannot be read.
static __always_inline u64 user_word(u64 address)
{
	u64 word;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

static __always_inline u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

static __always_inline u64 *told_at(u32 index)
{
	return bpf_map_lookup_elem(&told, &index);
}

// The last place is kept for STEP_CUT.
static __always_inline bool add_step(struct walk *walk, enum step_kind kind, u64 value, s32 at)
{
	u64 count = walk->count;

	barrier_var(count);
	if (count >= MOST_STEPS - (kind != STEP_CUT))
		return false;
	walk->steps[count] = (struct step){ .kind = kind, .value = value, .instruction = at };
	walk->count = count + 1;
	return true;
}

// Mixes a text into `hash`. False if it cannot be read.
__noinline int hash_text(u32 slot, u64 part)
{
	struct walk *walk = walk_in(slot);
	u64 len, hash, most = part == TEXT_LINES ? HASHED_LINE_BYTES : TEXT_BYTES;

	if (!walk || part >= TEXT_PARTS)
		return false;
	len = walk->text[part].len;
	hash = mix(walk->hash, len);
	len = len < most ? len : most;
	barrier_var(len);
	if (len > TEXT_BYTES)
		return false;
	walk->words[len / 8] = 0;
	if (bpf_probe_read_user(walk->words, len, (void *)walk->text[part].address))
		return false;
	// The verifier would follow each way out of the loop if it knew what `len` is.
	len = *(volatile u32 *)&walk->text[part].len;
	for (u64 word = 0; word < TEXT_BYTES / 8 && word * 8 < len && word * 8 < most; word++)
		hash = mix(hash, walk->words[word]);
	walk->hash = hash;
	return true;
}

// Sends the piece of a text that `message` names. Returns 1 if more follow, and -1 on failure.
__noinline int send_text(u32 slot)
{
	struct walk *walk = walk_in(slot);
	u64 part, len, offset, flags = BPF_RB_NO_WAKEUP;

	if (!walk)
		return -1;
	part = walk->message.part;
	barrier_var(part);
	if (part >= TEXT_PARTS)
		return -1;
	offset = walk->message.offset;
	walk->message.total = walk->text[part].len;
	walk->message.width = walk->text[part].width;
	len = walk->message.total - offset;
	len = len < TEXT_BYTES ? len : TEXT_BYTES;
	barrier_var(len);
	if (len > TEXT_BYTES ||
	    bpf_probe_read_user(walk->words, len, (void *)walk->text[part].address + offset))
		return -1;
	if (bpf_ringbuf_query(&texts, RINGBUF_USED) > TEXTS_BYTES / 4)
		flags = BPF_RB_FORCE_WAKEUP;
	if (bpf_ringbuf_output(&texts, &walk->message, sizeof(walk->message) + len, flags))
		return -1;
	walk->message.offset = offset + len;
	if (walk->message.offset < walk->message.total)
		return 1;
	walk->message.offset = 0;
	return ++walk->message.part < TEXT_PARTS;
}

// Makes `hash` the key of the code whose texts are at hand, and describes it unless that was done.
__noinline int tell_code(u32 slot, s32 first_line)
{
	struct walk *walk = walk_in(slot);
	u64 key, *last;
	int more = 1;

	if (!walk)
		return 0;
	key = walk->hash = mix(walk->hash, (u32)first_line) ?: 1;
	last = told_at(key % TOLD_SLOTS);
	if (!last || *last == key)
		return 0;
	walk->message = (struct text_header){
		.key = key,
		.binary = walk->interpreter.binary,
		.first_line = first_line,
	};
	for (int piece = 0; piece < LONGEST_TEXT / TEXT_BYTES + TEXT_PARTS && more > 0; piece++)
		more = send_text(slot);
	if (more >= 0)
		*last = key;
	return 0;
}

// For `REPEAT(step, slot)`, which calls `step` until it returns false, at most `inner * outer` times.
// The verifier follows each turn of a loop, but checks a global function only once.
#define DEFINE_LOOP(step, inner, outer)                                         \
	__noinline int step##_run(u32 slot)                                     \
	{                                                                       \
		for (int turn = 0; turn < (inner); turn++)                      \
			if (!step(slot))                                        \
				return false;                                   \
		return true;                                                    \
	}                                                                       \
	static __always_inline void step##_runs(u32 slot)                       \
	{                                                                       \
		for (int run = 0; run < (outer) && step##_run(slot); run++)     \
			;                                                       \
	}
#define REPEAT(step, slot) step##_runs(slot)
