// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Follows threads through blocked, runnable and running, and samples their waits.
//
// A thread's stacks do not change while it is off the CPU. So they are taken when it resumes, once
// the wait's length is known, and only for the waits that become samples.
#include "offcpu_stacks.h"
#include "offcpu_threads.h"

#define BPF_F_CURRENT_CPU 0xffffffffULL
// A turn on the CPU at least this long is remembered, to blame for the waits that it overlaps.
#define LONG_TURN_NS 100000

char LICENSE[] SEC("license") = "Dual BSD/GPL";

const volatile bool wakers = false;
const volatile bool inherit = true;
// No tracepoint runs in the resumed thread, so an interrupt is raised to get there.
const volatile bool by_interrupt = false;

enum pass pass;
struct losses losses;
struct totals_message totals_draft;
struct open_wait_stack open_wait_draft;
// These bring their types into the skeleton.
const struct stack_message *unused_message;
const enum message_kind *unused_kind;
const enum held_by *unused_holder;
const enum thread_state *unused_state;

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

static __noinline void adopt(struct task_struct *task, u32 state, u32 flags)
{
	u64 now = bpf_ktime_get_ns();
	struct thread thread = { .start = now, .since = now, .state = state, .flags = flags };
	struct cpu *cpu = this_cpu();

	thread.tid = visible_id(task);
	if (!cpu || !thread.tid || BPF_CORE_READ(task, flags) & PF_EXITING)
		return;
	thread.pid = visible_id(BPF_CORE_READ(task, group_leader));
	start_sampler(&thread.sampler[BLOCKED], &cpu->pace);
	start_sampler(&thread.sampler[RUNNABLE], &cpu->pace);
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

static __noinline void retire(struct task_struct *task, struct thread *thread)
{
	struct totals_message message;

	thread->is_retiring = true;
	describe(&message, task, thread);
	if (!remove_thread(task) || send(&message, sizeof(message), true))
		return;
	__sync_fetch_and_add(&losses.departures, 1);
	for (int state = BLOCKED; state <= RUNNABLE; state++) {
		struct sampler *sampler = &message.thread.sampler[state];

		__sync_fetch_and_add(&losses.departed_time[state], sampler->carry + sampler->lost);
	}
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
	u64 slept = thread->slept, queued = 0, blocked = 0, runnable = 0, cookie = thread->waker_cookie;
	u64 queue = thread->state == RUNNABLE ? thread->queue : 0;
	struct stack_message *message;
	bool moved;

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

// Tasks move between cgroups at any time, so each is checked as it leaves or gets the CPU.
static __noinline void check_cgroup(struct task_struct *task)
{
	struct thread *thread = followed(task);

	if (!in_target_cgroup(task)) {
		if (thread)
			retire(task, thread);
	} else if (!thread) {
		adopt(task, RUNNING, 0);
	}
}

SEC("tp_btf/sched_switch")
int BPF_PROG(perfbee_switch, bool preempted, struct task_struct *prev, struct task_struct *next)
{
	struct cpu *cpu = this_cpu();
	struct thread *thread;
	u64 now;

	if (!cpu || !started)
		return 0;
	now = cpu_clock(next);
	drop_draft(cpu);
	if (follow == FOLLOW_CGROUPS) {
		check_cgroup(prev);
		check_cgroup(next);
	}
	thread = followed(prev);
	if (thread && task_state(prev) & TASK_DEAD)
		retire(prev, thread);
	else if (thread)
		switch_out(thread, prev, preempted);
	thread = followed(next);
	if (thread)
		switch_in(ctx, cpu, thread, prev, next, now);

	if (now - cpu->last_switch >= LONG_TURN_NS && prev->pid) {
		cpu->long_turn_start = cpu->last_switch;
		cpu->long_turn_end = now;
		identify(prev, &cpu->long_turn_holder);
	}
	cpu->last_switch = now;
	cpu->current = (u64)next;
	return 0;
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
		bpf_probe_read_kernel(&ip, sizeof(ip), saved_registers(current_task()) + IP_INDEX);
		if (ip != message->registers[IP_INDEX]) {
			lose_wait(message);
			return 0;
		}
	}
	if (!send_with_stacks(ctx, message))
		lose_wait(message);
	return 0;
}

SEC("raw_tp/sched_exit_tp")
int perfbee_resume(void *ctx)
{
	struct task_struct *task = current_task();
	struct cpu *cpu = this_cpu();

	// Some kernels do not report every switch.
	if (cpu && cpu->current != (u64)task) {
		struct thread *thread = followed(task);

		drop_draft(cpu);
		cpu->current = (u64)task;
		cpu->last_switch = cpu_clock(task);
		if (thread && thread->state != RUNNING)
			switch_in(ctx, cpu, thread, 0, task, cpu->last_switch);
	}
	return finish_wait(ctx, cpu);
}

#if defined(__TARGET_ARCH_arm64)
SEC("raw_tp/ipi_entry")
#else
SEC("raw_tp/irq_work_entry")
#endif
int perfbee_irq(void *ctx)
{
	return finish_wait(ctx, this_cpu());
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(perfbee_wakeup, struct task_struct *task)
{
	struct thread *thread = followed(task);

	if (thread && thread->state == BLOCKED)
		wake(thread, task);
	return 0;
}

// Unlike sched_wakeup, this always runs in the waker.
SEC("tp_btf/sched_waking")
int BPF_PROG(perfbee_waking, struct task_struct *task)
{
	struct thread *thread = followed(task);
	struct stack_message *message;
	struct sampler *sampler;
	u64 now, length = 0;
	struct cpu *cpu;

	if (!thread || (u64)task == bpf_get_current_task())
		return 0;
	now = bpf_ktime_get_ns();
	if (thread->state == BLOCKED && now > thread->since)
		length = now - thread->since;
	thread->waker_cookie = 0;
	sampler = &thread->sampler[BLOCKED];
	// The wait goes on until the thread is queued, so one just short of the threshold may reach it.
	if (!is_own_sample(sampler, length + length / 4) && sampler->carry + length < sampler->gap)
		return 0;
	cpu = this_cpu();
	message = draft(MESSAGE_WAKER);
	if (!cpu || !message)
		return 0;
	message->kind = MESSAGE_WAKER;
	message->cpu = bpf_get_smp_processor_id();
	message->time = now;
	message->cookie = ++cpu->cookies << 16 | message->cpu;
	identify(current_task(), &message->who);
	message->has_registers = message->who.tid && read_registers(current_task(), message->registers);
	message->is_outsider = message->has_registers && !thread_at(bpf_get_current_task()) &&
			       is_in_system_call(current_task());
	thread->waker_cookie = message->cookie;
	if (!send_with_stacks(ctx, message))
		__sync_fetch_and_add(&losses.wakers, 1);
	return 0;
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(perfbee_new, struct task_struct *task)
{
	struct task_struct *parent = (void *)bpf_get_current_task();
	bool wanted;

	if (!started)
		return 0;
	remove_thread(task);
	if (follow == FOLLOW_ALL || follow == FOLLOW_CGROUPS)
		wanted = is_wanted(task);
	else
		// The first pass may not have reached the parent yet.
		wanted = inherit && (thread_at((u64)parent) ||
				     (pass == PASS_ADOPT && is_wanted(parent)));
	if (wanted)
		adopt(task, RUNNABLE, WAIT_NEW);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(perfbee_exec, struct task_struct *task)
{
	struct thread *thread = followed(task);
	u64 tid = visible_id(task);

	if (!started)
		return 0;
	if (thread) {
		if (thread->tid == tid)
			return 0;
		// A thread that calls exec takes over its leader's id.
		retire(task, thread);
	} else if (follow != FOLLOW_COMMAND || bpf_map_delete_elem(&targets, &tid)) {
		return 0;
	}
	adopt(task, RUNNING, 0);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(perfbee_exit, struct task_struct *task)
{
	struct thread *thread = followed(task);

	if (thread)
		retire(task, thread);
	return 0;
}

static __always_inline void adopt_existing(struct task_struct *task)
{
	u32 flags = WAIT_CUT | (waits_for_io(task) ? WAIT_IO : 0);
	struct thread *thread;

	adopt(task, state_of(task), flags);
	// A switch while it was being added went unseen.
	thread = followed(task);
	if (thread && thread->since == thread->start)
		thread->state = state_of(task);
}

// The kernel runs this twice for a task whose output does not fit, so it must be repeatable.
SEC("iter/task")
int perfbee_tasks(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct thread *thread;
	long bytes;

	if (!task)
		return 0;
	if (!started)
		learn_namespace();
	thread = followed(task);
	if (!thread) {
		if ((pass == PASS_ADOPT || follow == FOLLOW_CGROUPS) && is_wanted(task))
			adopt_existing(task);
		return 0;
	}
	if (pass == PASS_ADOPT)
		return 0;
	describe(&totals_draft, task, thread);
	bpf_seq_write(ctx->meta->seq, &totals_draft, sizeof(totals_draft));
	if (pass != PASS_STACKS || totals_draft.thread.state == RUNNING)
		return 0;
	bytes = bpf_get_task_stack(task, open_wait_draft.frames, FRAME_BYTES, 0);
	open_wait_draft.kernel_bytes = bytes < 0 ? 0 : bytes;
	open_wait_draft.has_registers = read_registers(task, open_wait_draft.registers);
	if (thread->state == RUNNING || thread->total[RUNNING] != totals_draft.thread.total[RUNNING])
		open_wait_draft.kernel_bytes = open_wait_draft.has_registers = 0;
	bpf_seq_write(ctx->meta->seq, &open_wait_draft, sizeof(open_wait_draft));
	return 0;
}
