// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Sums blocked time and run-queue waits for each cgroup. It takes no stacks, so it can stay on.
#include "offcpu_follow.h"

// Bucket N ends at 4^N microseconds, and the last has no end.
#define BUCKETS 13
#define KEPT_DEPTH 16
// CPUs share this many copies of each cgroup's sums, so that they seldom fight over one.
#define SHARDS 8

char LICENSE[] SEC("license") = "Dual BSD/GPL";

const volatile bool inherit = true;

struct waiter {
	u64 since;
	// Where it was when it last left the CPU.
	u64 cgroup;
	u64 state;
};

struct shard {
	u64 cgroup;
	u64 number;
};

struct sums {
	u64 blocked;
	u64 runnable;
	u64 latencies[BUCKETS];
	// The cgroup, and then its ancestors.
	u64 ids[KEPT_DEPTH];
};

// What the iterator writes for each thread.
struct open_wait {
	u64 cgroup;
	u64 blocked;
};

// Threads and sums that found their table full.
u64 missed;
// The first pass over the tasks has ended.
bool adopted;
// These bring their types into the skeleton.
const struct open_wait *unused_wait;
const struct shard *unused_shard;
const struct sums *unused_sums;

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, struct waiter);
} waiters SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct shard);
	__type(value, struct sums);
} shards SEC(".maps");

static __always_inline struct waiter *followed(struct task_struct *task)
{
	u64 key = (u64)task;

	return bpf_map_lookup_elem(&waiters, &key);
}

static __noinline void add_shard(struct shard *shard, struct task_struct *task)
{
	struct cgroup_subsys_state *css = css_of(task);
	struct sums sums = { .ids = { shard->cgroup } };

	// Only the id is left of a cgroup that the task has been moved out of.
	if (cgroup_id(css) != shard->cgroup)
		css = 0;
	for (int depth = 0; css && depth < KEPT_DEPTH; depth++) {
		sums.ids[depth] = cgroup_id(css);
		css = BPF_CORE_READ(css, parent);
	}
	bpf_map_update_elem(&shards, shard, &sums, BPF_NOEXIST);
}

static __always_inline struct sums *sums_of(u64 cgroup, struct task_struct *task)
{
	struct shard shard = { cgroup, bpf_get_smp_processor_id() % SHARDS };
	struct sums *sums = bpf_map_lookup_elem(&shards, &shard);

	if (sums)
		return sums;
	add_shard(&shard, task);
	sums = bpf_map_lookup_elem(&shards, &shard);
	if (!sums)
		__sync_fetch_and_add(&missed, 1);
	return sums;
}

static __always_inline u64 own_cgroup(struct task_struct *task)
{
	return task->cgroups->dfl_cgrp->kn->id;
}

static __always_inline void adopt(struct task_struct *task, enum thread_state state)
{
	struct waiter waiter = { bpf_ktime_get_ns(), own_cgroup(task), state };
	u64 key = (u64)task;

	if (!(task->flags & PF_EXITING) &&
	    bpf_map_update_elem(&waiters, &key, &waiter, BPF_NOEXIST) && !followed(task))
		__sync_fetch_and_add(&missed, 1);
}

static __always_inline void count_blocked(struct waiter *waiter, struct task_struct *task, u64 now)
{
	s64 length = now - waiter->since;
	struct sums *sums;

	waiter->since = now;
	sums = sums_of(waiter->cgroup, task);
	if (sums && length > 0)
		__sync_fetch_and_add(&sums->blocked, length);
}

static __always_inline void count_runnable(struct waiter *waiter, struct task_struct *task, u64 now)
{
	struct sums *sums = sums_of(own_cgroup(task), task);
	s64 length = now - waiter->since;
	u64 bucket = 0;

	if (!sums || length < 0)
		return;
	for (s64 bound = 1000; bucket < BUCKETS - 1 && length > bound; bound *= 4)
		bucket++;
	barrier_var(bucket);
	if (bucket < BUCKETS)
		__sync_fetch_and_add(&sums->latencies[bucket], 1);
	__sync_fetch_and_add(&sums->runnable, length);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(perfbee_cg_sw, bool preempted, struct task_struct *prev, struct task_struct *next)
{
	struct waiter *leaving = prev->pid ? followed(prev) : 0;
	struct waiter *coming = next->pid ? followed(next) : 0;
	u64 now = bpf_ktime_get_ns(), key = (u64)prev;

	if (leaving && task_state(prev) & TASK_DEAD) {
		bpf_map_delete_elem(&waiters, &key);
	} else if (leaving) {
		leaving->since = now;
		leaving->cgroup = own_cgroup(prev);
		leaving->state = goes_to_sleep(preempted, prev) ? BLOCKED : RUNNABLE;
	}
	if (coming) {
		if (coming->state == RUNNABLE)
			count_runnable(coming, next, now);
		else if (coming->state == BLOCKED)
			count_blocked(coming, next, now);
		coming->state = RUNNING;
	}
	return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(perfbee_cg_wake, struct task_struct *task)
{
	struct waiter *waiter = followed(task);

	if (waiter && waiter->state == BLOCKED) {
		waiter->state = RUNNABLE;
		count_blocked(waiter, task, bpf_ktime_get_ns());
	}
	return 0;
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(perfbee_cg_new, struct task_struct *task)
{
	struct task_struct *parent = (void *)bpf_get_current_task();
	u64 key = (u64)task;

	bpf_map_delete_elem(&waiters, &key);
	if (follow == FOLLOW_ALL || (follow == FOLLOW_PROCESSES && inherit &&
				     (followed(parent) || (!adopted && is_wanted(parent)))))
		adopt(task, RUNNABLE);
	return 0;
}

// The kernel runs this twice for a task whose output does not fit, so it must be repeatable.
SEC("iter/task")
int perfbee_cg_iter(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct open_wait wait = {};
	struct waiter *waiter;
	u64 now;

	if (!task)
		return 0;
	if (!started)
		learn_namespace();
	if (!followed(task) && (follow == FOLLOW_ALL || (!adopted && is_wanted(task))))
		adopt(task, state_of(task));
	waiter = followed(task);
	if (!waiter)
		return 0;
	now = bpf_ktime_get_ns();
	wait.cgroup = own_cgroup(task);
	if (waiter->state == BLOCKED && !task->on_cpu) {
		// It was moved in its sleep.
		if (waiter->cgroup != wait.cgroup) {
			count_blocked(waiter, task, now);
			waiter->cgroup = wait.cgroup;
		}
		if (now > waiter->since)
			wait.blocked = now - waiter->since;
	}
	if (sums_of(wait.cgroup, task))
		bpf_seq_write(ctx->meta->seq, &wait, sizeof(wait));
	return 0;
}
