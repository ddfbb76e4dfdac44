// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The table of followed threads, and their time in each state. This runs at every switch.
#pragma once
#include "offcpu_follow.h"
#include "offcpu_sampler.h"
#include "offcpu_stacks.h"

#define FILTER_BITS 16
// How far the scheduler's clock may be behind at a switch: it was read when the switch was decided.
#define DISPATCH_NS 100000
// For how long a thread's time follows the scheduler's clock alone.
#define SYNC_NS 500000

#define DELAY_UNKNOWN (~0ULL)

// Each hook costs every switch of the machine, so sched_wakeup is left alone for as long as the
// scheduler's own account tells the same. The recorder attaches it once `needs_wakeups` is set.
const volatile bool infers_wakeups = false;
bool needs_wakeups;

// By the address of the task, which no exec or reuse of an id changes.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, struct thread);
} threads SEC(".maps");

// How many of `threads` have each hash. It spares other tasks a look-up, which costs more.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << FILTER_BITS);
	__type(key, u32);
	__type(value, u64);
} filter SEC(".maps");

static __always_inline u64 *filter_of(struct task_struct *task)
{
	u64 address;
	u32 hash;

	// The verifier allows no arithmetic on a pointer. It takes a difference of two for a number.
	asm("%0 = %1; %0 -= %2" : "=&r"(address) : "r"(task), "r"(&follow));
	hash = address * 0x9e3779b97f4a7c15 >> (64 - FILTER_BITS);
	return bpf_map_lookup_elem(&filter, &hash);
}

static __always_inline struct thread *listed_at(u64 task)
{
	return bpf_map_lookup_elem(&threads, &task);
}

// The verifier must know `task` for a pointer.
static __always_inline struct thread *listed(struct task_struct *task)
{
	u64 *count = filter_of(task);

	return count && *count ? listed_at((u64)task) : 0;
}

static __always_inline struct thread *unless_retiring(struct thread *thread)
{
	return thread && !thread->is_retiring ? thread : 0;
}

static __always_inline struct thread *thread_at(u64 task)
{
	return unless_retiring(listed_at(task));
}

static __always_inline struct thread *followed(struct task_struct *task)
{
	return unless_retiring(listed(task));
}

static __always_inline bool add_thread(struct task_struct *task, struct thread *thread)
{
	u64 key = (u64)task, *count = filter_of(task);

	if (!count)
		return false;
	__sync_fetch_and_add(count, 1);
	if (!bpf_map_update_elem(&threads, &key, thread, BPF_NOEXIST))
		return true;
	__sync_fetch_and_add(count, -1);
	return false;
}

static __always_inline bool remove_thread(struct task_struct *task)
{
	u64 key = (u64)task, *count = filter_of(task);

	if (!count || !*count || bpf_map_delete_elem(&threads, &key))
		return false;
	__sync_fetch_and_add(count, -1);
	return true;
}

// Ends the thread's present state, and returns how long it lasted.
//
// The length comes from the run queue's clock, so that running time equals CPU time. That clock is
// also free to read. It drifts and differs between CPUs, so it is held against the monotonic one.
static __always_inline u64 elapse(struct thread *thread, struct task_struct *task)
{
	u64 queue = (u64)queue_of(task), clock = queue_clock(task);
	u64 since = thread->since, end = since + (clock - thread->queue_clock);

	if (!queue || queue != thread->queue || clock - thread->synced >= SYNC_NS) {
		u64 now = bpf_ktime_get_ns();

		if (!queue || now - end >= DISPATCH_NS)
			end = now;
		thread->synced = clock;
	}
	thread->queue = queue;
	thread->queue_clock = clock;
	if (end <= since)
		return 0;
	thread->since = end;
	return end - since;
}

static __always_inline void enqueue(struct thread *thread, struct task_struct *task)
{
	thread->state = RUNNABLE;
	thread->throttled_before = throttled_time(task);
	if (is_throttled(task))
		thread->flags |= WAIT_QUOTA;
}

static __always_inline void wake(struct thread *thread, struct task_struct *task)
{
	thread->slept = elapse(thread, task);
	thread->total[BLOCKED] += thread->slept;
	enqueue(thread, task);
}

static __noinline void ask_for_wakeups(void)
{
	u32 nothing = MESSAGE_NOTHING;

	if (needs_wakeups)
		return;
	needs_wakeups = true;
	bpf_ringbuf_output(&ring, &nothing, sizeof(nothing), BPF_RB_FORCE_WAKEUP);
}

// The account does not say whether a quota ran out during a sleep or after it.
static __always_inline void note_account(struct thread *thread, struct task_struct *task)
{
	if (!infers_wakeups)
		return;
	thread->delay_before = run_delay(task);
	thread->throttled_before = throttled_time(task);
	if (thread->throttled_before || is_throttled(task))
		ask_for_wakeups();
}

// Makes up for a wake-up that no hook saw.
static __always_inline void infer_wakeup(struct thread *thread, struct task_struct *task)
{
	u64 queued = 0, delay, length;

	if (!infers_wakeups || thread->state != BLOCKED || task_state(task))
		return;
	delay = run_delay(task);
	length = elapse(thread, task);
	if (delay > thread->delay_before)
		queued = delay - thread->delay_before;
	if (queued > length)
		queued = length;
	thread->since -= queued;
	thread->queue_clock -= queued;
	thread->slept = length - queued;
	thread->total[BLOCKED] += thread->slept;
	thread->state = RUNNABLE;
}

static __always_inline void switch_out(struct thread *thread, struct task_struct *task,
				       bool preempted)
{
	// A thread may have resumed just as it was adopted. Later, a switch was missed.
	if (thread->state == RUNNING || thread->since == thread->start)
		thread->total[RUNNING] += elapse(thread, task);
	else
		thread->unaccounted += elapse(thread, task);
	// Only a missed switch leaves a sleep that was not weighed.
	if (thread->slept < threshold)
		thread->sampler[BLOCKED].carry += thread->slept;
	else
		thread->sampler[BLOCKED].lost += thread->slept;
	thread->slept = 0;
	thread->flags = 0;
	if (!goes_to_sleep(preempted, task)) {
		enqueue(thread, task);
		return;
	}
	thread->state = BLOCKED;
	note_account(thread, task);
	if (waits_for_io(task))
		thread->flags = WAIT_IO;
}
