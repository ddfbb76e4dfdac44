// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the off-CPU programs read from the scheduler's structures, on every kernel since 5.10.
#pragma once
#include "kernel_types.h"

// These index arrays.
enum thread_state { BLOCKED, RUNNABLE, RUNNING };

enum bpf_func_id { BPF_FUNC_task_pt_regs = 175 };

// 0 while the task can run.
static __always_inline long task_state(struct task_struct *task)
{
	if (bpf_core_field_exists(task->__state))
		return task->__state;
	return task->state;
}

// Whether a task that is leaving the CPU goes to sleep, rather than back to the run queue.
static __always_inline bool goes_to_sleep(bool preempted, struct task_struct *task)
{
	return !preempted && task_state(task) != 0;
}

static __always_inline enum thread_state state_of(struct task_struct *task)
{
	return task->on_cpu ? RUNNING : task_state(task) ? BLOCKED : RUNNABLE;
}

static __always_inline bool waits_for_io(struct task_struct *task)
{
	return BPF_CORE_READ_BITFIELD(task, in_iowait);
}

// The task's place in the cgroup v2 tree.
static __always_inline struct cgroup_subsys_state *css_of(struct task_struct *task)
{
	struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);

	return &cgroup->self;
}

static __always_inline u64 cgroup_id(struct cgroup_subsys_state *css)
{
	return BPF_CORE_READ(css, cgroup, kn, id);
}

// Whether the task's cgroup, or one above it, has used up its CPU quota.
static __always_inline bool is_throttled(struct task_struct *task)
{
	if (!bpf_core_field_exists(task->se.cfs_rq->throttle_count))
		return false;
	return task->se.cfs_rq->throttle_count > 0;
}

// How long the task's queue has been throttled in all.
static __always_inline u64 throttled_time(struct task_struct *task)
{
	if (bpf_core_field_exists(task->se.cfs_rq->throttled_clock_pelt_time))
		return task->se.cfs_rq->throttled_clock_pelt_time;
	if (bpf_core_field_exists(task->se.cfs_rq->throttled_clock_task_time))
		return task->se.cfs_rq->throttled_clock_task_time;
	return 0;
}

// These give 0 on a kernel without group scheduling.
static __always_inline struct rq *queue_of(struct task_struct *task)
{
	if (!bpf_core_field_exists(task->se.cfs_rq->rq))
		return 0;
	return task->se.cfs_rq->rq;
}

static __always_inline u64 queue_clock(struct task_struct *task)
{
	if (!bpf_core_field_exists(task->se.cfs_rq->rq))
		return 0;
	return task->se.cfs_rq->rq->clock;
}

// The task's time in run queues so far, by the scheduler's own account.
static __always_inline u64 run_delay(struct task_struct *task)
{
	u64 queued = task->sched_info.last_queued, clock = queue_clock(task);

	return task->sched_info.run_delay + (queued && clock > queued ? clock - queued : 0);
}

static __always_inline struct task_struct *running_on(u64 queue)
{
	return BPF_CORE_READ((struct rq *)queue, curr);
}
