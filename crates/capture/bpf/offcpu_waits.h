// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A wait becomes a sample: it is drafted at the switch, and sent from the thread that has resumed.
#pragma once
#include "offcpu_stacks.h"
#include "offcpu_threads.h"

#define BPF_F_CURRENT_CPU 0xffffffffULL
// A turn on the CPU at least this long is remembered, to blame for the waits that it overlaps.
#define LONG_TURN_NS 100000

const volatile bool wakers = false;
// No tracepoint runs in the resumed thread, so an interrupt is raised to get there.
const volatile bool by_interrupt = false;

struct losses losses;

// Its times, apart from those in `pace`, are by `cpu_clock`.
struct cpu {
	u64 last_switch;
	// The task that the last switch was to.
	u64 current;
	// The task whose wait is drafted, and lacks only its stacks.
	u64 resuming;
	u64 cookies;
	struct pace pace;
	u64 long_turn_start;
	u64 long_turn_end;
	struct identity long_turn_holder;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct cpu);
} cpus SEC(".maps");

// Writing to one makes the kernel interrupt this CPU as soon as it allows interrupts again.
struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, 4);
	__uint(value_size, 4);
} irq_events SEC(".maps");

static __always_inline struct cpu *this_cpu(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&cpus, &zero);
}

static __always_inline u64 cpu_clock(struct task_struct *task)
{
	return queue_clock(task) ?: bpf_ktime_get_ns();
}

static __noinline void identify(struct task_struct *task, struct identity *who)
{
	who->pid = visible_id(BPF_CORE_READ(task, group_leader));
	who->tid = visible_id(task);
	who->cgroup = cgroup_id(css_of(task));
	bpf_probe_read_kernel(who->comm, sizeof(who->comm), &task->comm);
}

static __noinline void lose_wait(struct stack_message *message)
{
	struct thread *thread = bpf_map_lookup_elem(&threads, &message->task);

	if (thread) {
		thread->sampler[BLOCKED].lost += message->period[BLOCKED];
		thread->sampler[RUNNABLE].lost += message->period[RUNNABLE];
	}
}

// For a wait whose thread has left the CPU again before its stacks could be taken.
static __always_inline void drop_draft(struct cpu *cpu)
{
	struct stack_message *message = cpu->resuming ? draft(MESSAGE_WAIT) : 0;

	cpu->resuming = 0;
	if (message)
		lose_wait(message);
}

// Blames the task that is leaving, or the last long turn if that covered more of the wait. A thread
// that has just been moved did its waiting on the CPU that it came from.
static __always_inline void blame(struct stack_message *message, struct cpu *cpu,
				  struct task_struct *prev, struct task_struct *left_behind, u64 now)
{
	u64 queued = now - message->length[RUNNABLE];
	u64 last_start = cpu->last_switch > queued ? cpu->last_switch : queued;
	u64 long_start = cpu->long_turn_start > queued ? cpu->long_turn_start : queued;
	struct task_struct *holder = left_behind ?: prev;

	if (!holder) {
		message->held_by = HELD_BY_UNKNOWN;
	} else if (!left_behind &&
	    (s64)(cpu->long_turn_end - long_start) > (s64)(now - last_start)) {
		message->holder = cpu->long_turn_holder;
		message->held_by = HELD_BY_THREAD;
	} else {
		identify(holder, &message->holder);
		message->held_by = BPF_CORE_READ(holder, pid) ? HELD_BY_THREAD : HELD_BY_IDLE;
	}
}

static __always_inline void switch_in(void *ctx, struct cpu *cpu, struct thread *thread,
				      struct task_struct *prev, struct task_struct *task, u64 now)
{
	u64 slept, queue, queued = 0, blocked = 0, runnable = 0, cookie = thread->waker_cookie;
	struct stack_message *message;
	bool moved;

	infer_wakeup(thread, task);
	slept = thread->slept;
	queue = thread->state == RUNNABLE ? thread->queue : 0;
	if (thread->state == RUNNABLE) {
		queued = elapse(thread, task);
		thread->total[RUNNABLE] += queued;
	} else if (thread->state == BLOCKED || thread->since == thread->start) {
		slept = elapse(thread, task);
		thread->total[BLOCKED] += slept;
	} else {
		thread->unaccounted += elapse(thread, task);
	}
	thread->state = RUNNING;
	thread->slept = 0;
	thread->waker_cookie = 0;
	// A cut that came after the waker had passed goes to the next wait, which will have one.
	if (slept)
		blocked = weigh(&thread->sampler[BLOCKED], &cpu->pace, slept, thread->since,
				wakers && !cookie);
	if (queued)
		runnable = weigh(&thread->sampler[RUNNABLE], &cpu->pace, queued, thread->since, false);
	if (!(blocked | runnable))
		return;

	message = draft(MESSAGE_WAIT);
	if (!message)
		return;
	message->kind = MESSAGE_WAIT;
	message->cpu = bpf_get_smp_processor_id();
	message->time = bpf_ktime_get_ns();
	message->task = (u64)task;
	message->start = thread->start;
	message->ran = thread->total[RUNNING];
	message->length[BLOCKED] = slept;
	message->length[RUNNABLE] = queued;
	message->period[BLOCKED] = blocked;
	message->period[RUNNABLE] = runnable;
	message->cookie = cookie;
	message->flags = thread->flags;
	moved = queue && queue != thread->queue;
	if (!moved && queue && throttled_time(task) - thread->throttled_before > queued / 2)
		message->flags |= WAIT_QUOTA;
	identify(task, &message->who);
	// An exiting thread has lost its ids.
	message->who.pid = thread->pid;
	message->who.tid = thread->tid;
	if (runnable)
		blame(message, cpu, prev, moved ? running_on(queue) : 0, now);
	// A thread that has yet to run has no user stack of its own.
	message->has_registers = !(thread->flags & WAIT_NEW) && read_registers(task, message->registers);
	cpu->resuming = (u64)task;
	if (by_interrupt &&
	    bpf_perf_event_output(ctx, &irq_events, BPF_F_CURRENT_CPU, &message->kind, 4))
		__sync_fetch_and_add(&losses.failed_interrupts, 1);
}

static __always_inline int finish_wait(void *ctx, struct cpu *cpu)
{
	struct stack_message *message;
	u64 ip = 0;

	if (!cpu || !cpu->resuming || cpu->resuming != bpf_get_current_task())
		return 0;
	cpu->resuming = 0;
	message = draft(MESSAGE_WAIT);
	if (!message)
		return 0;
	// A late interrupt may find the thread somewhere else.
	if (by_interrupt && message->has_registers) {
		bpf_probe_read_kernel(&ip, sizeof(ip), saved_registers(current_task()) + USER_IP);
		if (ip != message->registers[USER_IP]) {
			lose_wait(message);
			return 0;
		}
	}
	if (!send_with_stacks(ctx, message, MESSAGE_WAIT))
		lose_wait(message);
	return 0;
}
