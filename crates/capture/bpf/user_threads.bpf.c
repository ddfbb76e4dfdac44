// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Notes when each thread belongs to one user. A program on the events themselves would drop the
// samples in other tracing programs, and on a tracepoint it would filter for every profiler.
#include "offcpu_follow.h"

#define NOT_YET (~0ULL)

char LICENSE[] SEC("license") = "Dual BSD/GPL";

const volatile u32 user = 0;

struct stay {
	u64 since;
	u64 until;
};

// By thread id. One that is dropped comes back when it next runs.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 65536);
	__type(key, u32);
	__type(value, struct stay);
} stays SEC(".maps");

static __always_inline int check(struct task_struct *task)
{
	u32 tid = started ? visible_id(task) : 0;
	struct stay *stay = tid ? bpf_map_lookup_elem(&stays, &tid) : 0;
	bool was_member = stay && stay->until == NOT_YET;
	struct stay fresh = { .until = NOT_YET };

	if (!tid || was_member == (user_of(task) == user))
		return 0;
	fresh.since = bpf_ktime_get_ns();
	if (was_member)
		stay->until = fresh.since;
	else
		bpf_map_update_elem(&stays, &tid, &fresh, BPF_ANY);
	return 0;
}

SEC("raw_tp/sched_switch")
int BPF_PROG(perfbee_u_switch, bool preempted, void *previous, void *next)
{
	return check(next);
}

SEC("raw_tp/sched_wakeup_new")
int BPF_PROG(perfbee_u_fork, void *child)
{
	return check(child);
}

// exec renames the task, where perf's own events would begin.
SEC("raw_tp/task_rename")
int BPF_PROG(perfbee_u_exec, void *task)
{
	return check(task);
}

// This runs at each tick, and just before each sample of a clock.
SEC("raw_tp/hrtimer_expire_entry")
int BPF_PROG(perfbee_u_tick)
{
	return check((void *)bpf_get_current_task());
}

SEC("iter/task")
int perfbee_u_seed(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;

	if (!started)
		learn_namespace();
	return task ? check(task) : 0;
}
