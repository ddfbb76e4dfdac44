// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The frames that `throw()` passes through on its way down a chain of `yield from` or `await`.
//
// No loop runs them. Python 3.9 does not link them to their callers either, and has those only in
// variables on the native stack.
#pragma once
#include "threads.h"

#define OWNED_BY_GENERATOR 1
#define OBJECT_TYPE 8
#define LOWEST_OBJECT 0x400000
#define SEARCH_STEPS 4096
// The frames further up the native stack are the caller's callers.
#define MOST_MISSES 8

// Of the frame in `frame_words`. A generator that runs is in the thread's chain of exceptions.
static __always_inline bool is_delegating(struct walk *walk, u64 frame)
{
	struct python_layout *at = &walk->interpreter.python;
	struct python_walk *python = python_of(walk);
	u64 generator;

	if (at->minor >= 11)
		return BYTE_AT(python->frame_words, at->frame_generator) == OWNED_BY_GENERATOR &&
		       !user_word(frame - at->generator_link);
	generator = WORD_AT(python->frame_words, at->frame_generator);
	return generator && !user_word(generator + at->generator_link);
}

static __always_inline u64 bit_of(u64 frame)
{
	return 1ULL << mix(0, frame) % 64;
}

static __always_inline bool is_executing(struct walk *walk, u64 frame)
{
	return (u8)user_word(frame + walk->interpreter.python.frame_executing);
}

static __always_inline void keep_candidate(struct caller_search *search)
{
	search->best = search->candidate;
	search->after_best = search->next;
	search->cursor = search->misses = 0;
}

// The stack also has stale pointers to the caller's callers, and those to its callees.
static __always_inline void weigh_candidate(struct walk *walk, struct caller_search *search)
{
	u64 frame = search->cursor;

	search->cursor = user_word(frame + walk->interpreter.python.frame_previous);
	if (frame == search->best)
		keep_candidate(search);
	else if (search->cursor)
		return;
	else if (search->unlinked_bits & bit_of(frame) && !is_executing(walk, frame))
		search->misses = 0;
	else if (search->best)
		search->misses++;
	else
		keep_candidate(search);
}

// False at the end of the search.
__noinline int search_for_caller(u32 slot)
{
	struct walk *walk = walk_in(slot);
	struct caller_search *search;
	struct python_layout *at;
	struct python_walk *python;
	u64 word, values;

	if (!walk)
		return false;
	at = &walk->interpreter.python;
	python = python_of(walk);
	search = &python->search;
	if (!search->steps_left || search->misses == MOST_MISSES)
		return false;
	search->steps_left--;
	if (search->cursor) {
		weigh_candidate(walk, search);
		return true;
	}
	if (search->next >= search->top)
		return false;
	word = search->candidate = user_word(search->next);
	search->next += 8;
	// A read that fails costs a fault, so what cannot be an object is not tried.
	if (word % 16 || word >> 48 || word < LOWEST_OBJECT || word == search->best ||
	    user_word(word + OBJECT_TYPE) != python->frame_words[OBJECT_TYPE / 8])
		return true;
	if (is_executing(walk, word)) {
		search->cursor = word;
		return true;
	}
	// One that delegates to this one has its generator on top of its values.
	values = user_word(word + at->frame_values_top);
	if (!values || user_word(values - 8) != WORD_AT(python->frame_words, at->frame_generator))
		return true;
	keep_candidate(search);
	return false;
}

DEFINE_LOOP(search_for_caller, 64, SEARCH_STEPS / 64)

static __always_inline void begin_searches(struct caller_search *search, u64 sp)
{
	*search = (struct caller_search){ .after_best = sp, .steps_left = SEARCH_STEPS };
}

// For a delegating `frame`, which is in `frame_words`. 0 if none was found. The recorder checks
// the answer against the number of loops.
static __always_inline u64 find_unlinked_caller(u32 slot, struct walk *walk, u64 frame)
{
	struct caller_search *search = &python_of(walk)->search;

	if (!walk->interpreter.python.frame_executing)
		return 0;
	search->next = search->after_best;
	search->top = stack_top(search->next, 0) ?: search->next + BLIND_BYTES;
	search->unlinked_bits |= bit_of(frame);
	search->best = search->cursor = search->misses = 0;
	REPEAT(search_for_caller, slot);
	return search->best;
}
