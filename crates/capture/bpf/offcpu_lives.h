// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// How a thread enters the table of those that are followed, and how it leaves with its last totals.
#pragma once
#include "offcpu_waits.h"

static __noinline void adopt(struct task_struct *task, u32 state, u32 flags)
{
	u64 now = bpf_ktime_get_ns();
	struct thread thread = { .start = now, .since = now, .state = state, .flags = flags };
	struct cpu *cpu = this_cpu();

	thread.pause.since = now;
	thread.tid = visible_id(task);
	if (!cpu || !thread.tid || BPF_CORE_READ(task, flags) & PF_EXITING)
		return;
	thread.pid = visible_id(BPF_CORE_READ(task, group_leader));
	start_sampler(&thread.sampler[BLOCKED], &cpu->pace);
	start_sampler(&thread.sampler[RUNNABLE], &cpu->pace);
	note_account(&thread, task);
	if (!add_thread(task, &thread) && !followed(task))
		__sync_fetch_and_add(&losses.unfollowed_threads, 1);
}

static __always_inline void describe(struct totals_message *message, struct task_struct *task,
				     struct thread *thread)
{
	message->kind = MESSAGE_TOTALS;
	message->cpu = bpf_get_smp_processor_id();
	message->task = (u64)task;
	// The time comes first, so that being held up here cannot stretch the thread's state.
	message->time = bpf_ktime_get_ns();
	bpf_probe_read_kernel(&message->thread, sizeof(*thread), thread);
	identify(task, &message->who);
}

// A thread that `stays` in the table has pauses, and wakes others, until its last switch.
static __noinline void retire(struct task_struct *task, struct thread *thread, bool stays)
{
	struct totals_message message;

	thread->is_retiring = true;
	infer_wakeup(thread, task);
	describe(&message, task, thread);
	if (!(stays || remove_thread(task)) || send(&message, sizeof(message), FOR_TOTALS))
		return;
	__sync_fetch_and_add(&losses.departures, 1);
	for (int state = BLOCKED; state <= RUNNABLE; state++) {
		struct sampler *sampler = &message.thread.sampler[state];

		__sync_fetch_and_add(&losses.departed_time[state], sampler->carry + sampler->lost);
	}
}

// Tasks change cgroup or user at any time, so each is checked as it leaves or gets the CPU.
static __noinline void check_membership(struct task_struct *task)
{
	struct thread *thread = followed(task);

	if (!(follow == FOLLOW_USER ? is_target(user_of(task)) : in_target_cgroup(task))) {
		if (thread)
			retire(task, thread, false);
	} else if (!thread) {
		adopt(task, RUNNING, 0);
	}
}
