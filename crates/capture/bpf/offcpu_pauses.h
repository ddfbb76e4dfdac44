// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// With --timeline, each stay off the CPU is sent when it ends, with what ended it.
#pragma once
#include "offcpu_causes.h"

const volatile bool timeline = false;

// This may come just before the thread has left the CPU. Returns whether the current task did it.
static __always_inline bool note_waker(struct thread *thread, struct task_struct *task, u64 now)
{
	struct cause cause = {};
	bool is_own;

	find_cause(&cause);
	is_own = cause.kernel_tid && cause.kernel_tid == current_tid();
	// Drivers that have no queue of requests announce no completion.
	if (waits_for_io(task) && (cause.kind == WAKER_INTERRUPT ||
				   (is_own && current_flags() & PF_WQ_WORKER)))
		cause.kind = WAKER_DISK;
	// The sender of a packet that was left for later may be asleep by now.
	thread->pause.woken = cause.kernel_tid && !is_own ? cause.time : now;
	thread->pause.waker = cause.tid;
	thread->pause.waker_kind = cause.kind;
	return is_own;
}

static __always_inline void note_birth(struct thread *thread, u32 kind, u32 parent)
{
	thread->pause.stay = STAY_ASLEEP;
	thread->pause.woken = thread->pause.since;
	thread->pause.waker_kind = kind;
	thread->pause.waker = parent;
}

static __noinline void end_pause(struct thread *thread, bool is_sleepy, u64 now)
{
	struct pause *pause = &thread->pause;
	struct timeline_message message = {
		.start = pause->since,
		.end = now,
		.woken_or_address = pause->woken,
		.tid = thread->tid,
		.waker_or_pid = pause->waker,
		.kind = pause->waker_kind,
		.cpu_or_name = bpf_get_smp_processor_id(),
	};

	if (pause->stay == STAY_PREEMPTED ||
	    (pause->stay == STAY_UNSEEN && !message.kind && thread->state != BLOCKED))
		message.kind = WAKER_PREEMPTED;
	if (pause->stay == STAY_ON_CPU)
		note_gap(pause->since, now);
	else
		send_to_timeline(&message);
	// One that was preempted on its way to sleep may have a waker that is not done yet.
	if (pause->stay != STAY_PREEMPTED || !is_sleepy)
		pause->waker_kind = WAKER_UNKNOWN;
	pause->since = now;
	pause->stay = STAY_ON_CPU;
}

static __always_inline void begin_pause(struct thread *thread, bool sleeps, u64 now)
{
	struct pause *pause = &thread->pause;

	if (pause->stay == STAY_ASLEEP || pause->stay == STAY_PREEMPTED)
		note_gap(pause->since, now);
	pause->since = now;
	pause->stay = sleeps ? STAY_ASLEEP : STAY_PREEMPTED;
}
