// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Finds the current thread's state in CPython's lists, which asks nothing of the C library.
#pragma once
#include "../kernel.h"
#include "../walk.h"

#define THREAD_HINTS 4093
#define THREADS_IN_A_RUN 64
#define RUNS_OF_THREADS 64
// A pthread_t is the thread pointer on x86-64, and a little below it on arm64.
#define THREAD_BLOCK_BYTES 4096
// The outermost cframe is within the thread's state.
#define THREAD_STATE_BYTES 512
#define KNOWN_CODES 64

#define WORD_AT(words, offset) (words)[(offset) / 8 % (sizeof(words) / 8)]
#define INT_AT(words, offset) ((s32 *)(words))[(offset) / 4 % (sizeof(words) / 4)]
#define BYTE_AT(words, offset) ((u8 *)(words))[(offset) % sizeof(words)]

// See throw.h.
struct caller_search {
	// What is left of the native stack.
	u64 next;
	u64 top;
	// A bit for each frame that was found to have no link.
	u64 unlinked_bits;
	// The running frame that is being weighed, and the caller of it that is next.
	u64 candidate;
	u64 cursor;
	// The best so far, where on the stack it was, and how many since were no better.
	u64 best;
	u64 after_best;
	u32 misses;
	u32 steps_left;
};

struct python_walk {
	// The thread pointer.
	u64 self;
	u64 interpreter;
	u64 thread;
	u64 frame;
	// In 3.11 and 3.12, what the evaluation loop at hand keeps on the stack, and the frame that
	// called it.
	u64 cframe;
	u64 calling_frame;
	// Whether the frames of some loop have all been taken.
	u64 has_left_loop;
	struct caller_search search;
	u64 code_type;
	u64 file;
	u64 file_hash;
	u64 frame_words[16];
	u64 code_words[32];
	// No code dies during a walk, so its address tells it. Each entry in use has its bit.
	u64 known_bits;
	struct {
		u64 code, key;
	} known[KNOWN_CODES];
};

_Static_assert(sizeof(struct python_walk) <= sizeof(((struct walk *)0)->scratch), "");

// Where each thread's state was found last. Any thread may use any slot, so it is only a hint.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, THREAD_HINTS);
	__type(key, u32);
	__type(value, u64);
} python_threads SEC(".maps");

static __always_inline struct python_walk *python_of(struct walk *walk)
{
	return (void *)walk->scratch;
}

static __always_inline bool is_root_cframe(struct python_walk *python, u64 cframe)
{
	return cframe - python->thread < THREAD_STATE_BYTES;
}

// Whether `thread` is this thread's state, and runs something. It sets `frame` and `cframe`.
static __always_inline bool is_running_here(struct walk *walk)
{
	struct python_layout *at = &walk->interpreter.python;
	struct python_walk *python = python_of(walk);

	if (python->self - user_word(python->thread + at->thread_id) >= THREAD_BLOCK_BYTES)
		return false;
	if (at->thread_cframe) {
		python->cframe = user_word(python->thread + at->thread_cframe);
		python->frame = user_word(python->cframe + at->cframe_frame);
		return python->frame || !is_root_cframe(python, python->cframe);
	}
	python->frame = user_word(python->thread + at->thread_frame);
	// Where loops have frames of their own, the outermost is never Python's.
	return python->frame && (!at->frame_owner || user_word(python->frame + at->frame_previous));
}

// Returns 1 if `thread` is it, and -1 at the end. Otherwise it moves on to the next.
__noinline int try_python_thread(u32 slot)
{
	struct walk *walk = walk_in(slot);
	struct python_layout *at;
	struct python_walk *python;
	u64 next;

	if (!walk)
		return -1;
	at = &walk->interpreter.python;
	python = python_of(walk);
	if (python->thread) {
		if (is_running_here(walk))
			return 1;
		python->thread = user_word(python->thread + at->thread_next);
		return 0;
	}
	next = user_word(python->interpreter + at->interpreter_next);
	if (!next)
		return -1;
	python->interpreter = next;
	python->thread = user_word(next + at->interpreter_threads);
	return 0;
}

__noinline int try_python_threads(u32 slot)
{
	int found = 0;

	for (int thread = 0; thread < THREADS_IN_A_RUN && !found; thread++)
		found = try_python_thread(slot);
	return found;
}

// A state that was freed still names its thread, but its list no longer leads to it.
static __always_inline bool is_listed(struct walk *walk, u64 first)
{
	struct python_layout *at = &walk->interpreter.python;
	struct python_walk *python = python_of(walk);
	u64 thread = python->thread;

	return user_word(thread + at->thread_interpreter) == python->interpreter &&
	       (thread == first ||
		user_word(user_word(thread + at->thread_previous) + at->thread_next) == thread);
}

// The newest interpreter comes first, and so does the one that a thread has entered last. If the
// thread runs nothing, `interpreter` is left at the main one.
__noinline int find_python_thread(u32 slot)
{
	struct task_struct___stack *task = stack_owner();
	struct walk *walk = walk_in(slot);
	struct python_walk *python;
	struct python_layout *at;
	u64 first, *hint;
	int found = 0;
	u32 index;

	if (!walk)
		return false;
	at = &walk->interpreter.python;
	python = python_of(walk);
	python->self = BPF_CORE_READ(task, thread.thread_pointer);
#if defined(__TARGET_ARCH_arm64)
	// The kernel learns a new program's thread pointer only when it first leaves the CPU.
	if (is_only_thread())
		python->self = user_word(walk->interpreter.state + at->runtime_main_thread);
#endif
	python->interpreter = user_word(walk->interpreter.state + at->runtime_interpreters);
	index = mix(python->self, python->interpreter) % THREAD_HINTS;
	hint = bpf_map_lookup_elem(&python_threads, &index);
	if (!hint || !python->interpreter || python->self < THREAD_BLOCK_BYTES)
		return false;
	first = user_word(python->interpreter + at->interpreter_threads);
	python->thread = *hint;
	if (python->thread && is_running_here(walk) && is_listed(walk, first))
		return true;
	python->thread = first;
	for (int run = 0; run < RUNS_OF_THREADS && !found; run++)
		found = try_python_threads(slot);
	if (found > 0)
		*hint = python->thread;
	return found > 0;
}
