// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Which tasks to follow, by the ids that the recorder knows them by.
#pragma once
#include "offcpu_kernel.h"

#define MAX_CGROUP_DEPTH 32

enum follow {
	FOLLOW_NOTHING,
	FOLLOW_COMMAND,
	FOLLOW_PROCESSES,
	FOLLOW_THREADS,
	FOLLOW_ALL,
	FOLLOW_CGROUPS,
	FOLLOW_USER,
};

enum follow follow;
// Set by the first pass over the tasks, once it has learned the recorder's pid namespace.
bool started;
u32 namespace_level;
u64 namespace;

// The process, thread, cgroup or user ids to follow.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, u64);
	__type(value, u8);
} targets SEC(".maps");

static __always_inline struct upid *number_at(struct pid *pid, u64 level)
{
	return (void *)&pid->numbers + level * bpf_core_type_size(struct upid);
}

static __always_inline void learn_namespace(void)
{
	struct task_struct *recorder = (void *)bpf_get_current_task();
	struct pid *pid = BPF_CORE_READ(recorder, thread_pid);
	struct upid *number;

	namespace_level = BPF_CORE_READ(pid, level);
	number = number_at(pid, namespace_level);
	namespace = (u64)BPF_CORE_READ(number, ns);
	barrier();
	started = true;
}

// The task's id as the recorder sees it, or 0 if it cannot see the task.
static __always_inline u32 visible_id(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *number = number_at(pid, namespace_level);

	if (BPF_CORE_READ(pid, level) < namespace_level || (u64)BPF_CORE_READ(number, ns) != namespace)
		return 0;
	return BPF_CORE_READ(number, nr);
}

static __always_inline bool is_target(u64 id)
{
	return bpf_map_lookup_elem(&targets, &id) != 0;
}

static __noinline bool in_target_cgroup(struct task_struct *task)
{
	struct cgroup_subsys_state *css = css_of(task);

	for (int depth = 0; css && depth < MAX_CGROUP_DEPTH; depth++) {
		if (is_target(cgroup_id(css)))
			return true;
		css = BPF_CORE_READ(css, parent);
	}
	return false;
}

// Whether a task may join or leave the target at any time.
static __always_inline bool has_changing_members(void)
{
	return follow == FOLLOW_CGROUPS || follow == FOLLOW_USER;
}

static __always_inline bool is_wanted(struct task_struct *task)
{
	switch (follow) {
	case FOLLOW_PROCESSES:
		return is_target(visible_id(BPF_CORE_READ(task, group_leader)));
	case FOLLOW_THREADS:
		return is_target(visible_id(task));
	case FOLLOW_CGROUPS:
		return in_target_cgroup(task);
	case FOLLOW_USER:
		return is_target(user_of(task));
	default:
		return follow == FOLLOW_ALL;
	}
}
