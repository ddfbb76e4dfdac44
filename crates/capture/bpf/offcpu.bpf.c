// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Follows threads through blocked, runnable and running, and samples their waits.
//
// A thread's stacks do not change while it is off the CPU. So they are taken when it resumes, once
// the wait's length is known, and only for the waits that become samples.
#include "offcpu_stacks.h"

#define BPF_F_CURRENT_CPU 0xffffffffULL
// A thread's first waits are all samples, so that a short life has stacks too.
#define FIRST_WAITS 8
// A turn on the CPU at least this long is remembered, to blame for the waits that it overlaps.
#define LONG_TURN_NS 100000
#define MAX_CGROUP_DEPTH 32

char LICENSE[] SEC("license") = "Dual BSD/GPL";

const volatile u64 threshold = 1000000;
const volatile bool wakers = false;
const volatile bool inherit = true;
// No tracepoint runs in the resumed thread, so an interrupt is raised to get there.
const volatile bool by_interrupt = false;

enum follow follow;
enum pass pass;
// Set by the first pass, once it has learned the recorder's pid namespace.
bool started;
u32 namespace_level;
u64 namespace;
struct losses losses;
struct totals_message totals_draft;
struct parked_stack parked_draft;
// These bring their types into the skeleton.
const struct stack_message *unused_message;
const enum message_kind *unused_kind;
const enum thread_state *unused_state;

// By the address of the task, which no exec or reuse of an id changes.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, struct thread);
} threads SEC(".maps");

// The process, thread or cgroup ids to follow.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 65536);
	__type(key, u64);
	__type(value, u8);
} targets SEC(".maps");

struct cpu {
	u64 last_switch;
	// The task whose wait is drafted, and lacks only its stacks.
	u64 resuming;
	u64 cookies;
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
} doorbells SEC(".maps");

static __always_inline struct cpu *this_cpu(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&cpus, &zero);
}

static __always_inline struct thread *followed(struct task_struct *task)
{
	u64 key = (u64)task;

	return bpf_map_lookup_elem(&threads, &key);
}

static __always_inline struct upid *number_at(struct pid *pid, u64 level)
{
	return (void *)&pid->numbers + level * bpf_core_type_size(struct upid);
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

static __noinline void identify(struct task_struct *task, struct identity *who)
{
	who->pid = visible_id(BPF_CORE_READ(task, group_leader));
	who->tid = visible_id(task);
	who->cgroup = cgroup_id(perf_cgroup(task));
	bpf_probe_read_kernel(who->comm, sizeof(who->comm), &task->comm);
}

static __always_inline bool is_target(u64 id)
{
	return bpf_map_lookup_elem(&targets, &id) != 0;
}

static __noinline bool in_target_cgroup(struct task_struct *task)
{
	struct cgroup_subsys_state *css = perf_cgroup(task);

	for (int depth = 0; css && depth < MAX_CGROUP_DEPTH; depth++) {
		if (is_target(cgroup_id(css)))
			return true;
		css = BPF_CORE_READ(css, parent);
	}
	return false;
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
	default:
		return follow == FOLLOW_ALL;
	}
}

// Random, so that no rhythm of the program can keep step with the samples.
static __always_inline u64 random_gap(void)
{
	return threshold / 2 + (threshold >> 8) * (bpf_get_prandom_u32() >> 16) / 256 + 1;
}

static __noinline void adopt(struct task_struct *task, u64 now, u32 state, u32 flags)
{
	struct thread thread = { .start = now, .since = now, .state = state, .flags = flags };
	u64 key = (u64)task;

	thread.tid = visible_id(task);
	if (!thread.tid || BPF_CORE_READ(task, flags) & PF_EXITING)
		return;
	thread.pid = visible_id(BPF_CORE_READ(task, group_leader));
	thread.sampler[BLOCKED].gap = random_gap();
	thread.sampler[RUNNABLE].gap = random_gap();
	if (bpf_map_update_elem(&threads, &key, &thread, BPF_NOEXIST) && !followed(task))
		__sync_fetch_and_add(&losses.unfollowed_threads, 1);
}

static __always_inline void describe(struct totals_message *message, struct task_struct *task,
				     struct thread *thread)
{
	message->kind = MESSAGE_TOTALS;
	message->cpu = bpf_get_smp_processor_id();
	message->task = (u64)task;
	bpf_probe_read_kernel(&message->thread, sizeof(*thread), thread);
	message->time = bpf_ktime_get_ns();
	identify(task, &message->who);
}

static __noinline void retire(struct task_struct *task, struct thread *thread)
{
	struct totals_message message;
	u64 key = (u64)task;

	describe(&message, task, thread);
	if (bpf_map_delete_elem(&threads, &key) || send(&message, sizeof(message), true))
		return;
	__sync_fetch_and_add(&losses.departures, 1);
	for (int state = BLOCKED; state <= RUNNABLE; state++) {
		struct sampler *sampler = &message.thread.sampler[state];

		__sync_fetch_and_add(&losses.departed_time[state], sampler->carry + sampler->lost);
	}
}

// Ends the thread's present state, and returns how long it lasted.
static __always_inline u64 elapse(struct thread *thread, u64 now)
{
	u64 since = thread->since;

	if (now <= since)
		return 0;
	thread->since = now;
	return now - since;
}

static __always_inline bool is_own_sample(struct sampler *sampler, u64 length)
{
	return length >= threshold || sampler->seen < FIRST_WAITS;
}

// The time that this wait stands for as a sample, or 0. Short waits are laid end to end, and cut at
// random points; a wait that holds a cut stands for all the time since the cut before.
static __always_inline u64 weigh(struct sampler *sampler, u64 length, bool can_put_off)
{
	u64 period = 0, before = sampler->carry;

	if (length == 0)
		return 0;
	if (is_own_sample(sampler, length)) {
		sampler->seen += sampler->seen < FIRST_WAITS;
		return length;
	}
	sampler->carry += length;
	if (can_put_off && before < sampler->gap)
		return 0;
	for (int cut = 0; cut < 4 && sampler->carry >= sampler->gap; cut++) {
		period += sampler->gap;
		sampler->carry -= sampler->gap;
		sampler->gap = random_gap();
	}
	return period;
}

static __always_inline void enqueue(struct thread *thread, struct task_struct *task)
{
	thread->state = RUNNABLE;
	thread->queue = queue_of(task);
	thread->throttled_before = throttled_time(task);
	if (is_throttled(task))
		thread->flags |= WAIT_QUOTA;
}

static __noinline void lose_wait(struct stack_message *message)
{
	struct thread *thread = bpf_map_lookup_elem(&threads, &message->task);

	__sync_fetch_and_add(&losses.samples, 1);
	if (thread) {
		thread->sampler[BLOCKED].lost += message->period[BLOCKED];
		thread->sampler[RUNNABLE].lost += message->period[RUNNABLE];
	}
}

// Blames the task that is leaving, or the last long turn if that covered more of the wait.
static __always_inline void blame(struct stack_message *message, struct cpu *cpu,
				  struct task_struct *prev)
{
	u64 queued = message->time - message->length[RUNNABLE];
	u64 last_start = cpu->last_switch > queued ? cpu->last_switch : queued;
	u64 long_start = cpu->long_turn_start > queued ? cpu->long_turn_start : queued;

	if ((s64)(cpu->long_turn_end - long_start) > (s64)(message->time - last_start)) {
		message->holder = cpu->long_turn_holder;
		message->holder_is_idle = false;
	} else {
		identify(prev, &message->holder);
		message->holder_is_idle = prev->pid == 0;
	}
}

static __always_inline void switch_out(struct thread *thread, struct task_struct *task, u64 now,
				       bool preempted)
{
	// A thread may have resumed just as it was adopted. Later, a switch was missed.
	if (thread->state == RUNNING || thread->since == thread->start)
		thread->total[RUNNING] += elapse(thread, now);
	else
		thread->unaccounted += elapse(thread, now);
	thread->slept = 0;
	thread->flags = 0;
	if (!goes_to_sleep(preempted, task)) {
		enqueue(thread, task);
		return;
	}
	thread->state = BLOCKED;
	if (BPF_CORE_READ_BITFIELD(task, in_iowait))
		thread->flags = WAIT_IO;
}

static __always_inline void switch_in(void *ctx, struct cpu *cpu, struct thread *thread,
				      struct task_struct *prev, struct task_struct *task, u64 now)
{
	u64 slept = thread->slept, queued = 0, blocked, runnable, cookie = thread->waker_cookie;
	struct stack_message *message;

	if (thread->state == RUNNABLE) {
		queued = elapse(thread, now);
		thread->total[RUNNABLE] += queued;
	} else if (thread->state == BLOCKED || thread->since == thread->start) {
		slept = elapse(thread, now);
		thread->total[BLOCKED] += slept;
	} else {
		thread->unaccounted += elapse(thread, now);
	}
	thread->state = RUNNING;
	thread->slept = 0;
	thread->waker_cookie = 0;
	// A cut that came after the waker had passed goes to the next wait, which will have one.
	blocked = weigh(&thread->sampler[BLOCKED], slept, wakers && !cookie);
	runnable = weigh(&thread->sampler[RUNNABLE], queued, false);
	if (!(blocked | runnable))
		return;

	message = draft(MESSAGE_WAIT);
	if (!message)
		return;
	message->kind = MESSAGE_WAIT;
	message->cpu = bpf_get_smp_processor_id();
	message->time = now;
	message->task = (u64)task;
	message->start = thread->start;
	message->length[BLOCKED] = slept;
	message->length[RUNNABLE] = queued;
	message->period[BLOCKED] = blocked;
	message->period[RUNNABLE] = runnable;
	message->cookie = cookie;
	message->flags = thread->flags;
	if (thread->queue == queue_of(task) &&
	    throttled_time(task) - thread->throttled_before > queued / 2)
		message->flags |= WAIT_QUOTA;
	identify(task, &message->who);
	// An exiting thread has lost its ids.
	message->who.pid = thread->pid;
	message->who.tid = thread->tid;
	if (runnable)
		blame(message, cpu, prev);
	message->has_registers = read_registers(task, message->registers);
	cpu->resuming = (u64)task;
	if (by_interrupt &&
	    bpf_perf_event_output(ctx, &doorbells, BPF_F_CURRENT_CPU, &message->kind, 4))
		__sync_fetch_and_add(&losses.failed_interrupts, 1);
}

// Tasks move between cgroups at any time, so each is checked as it leaves or gets the CPU.
static __noinline void check_cgroup(struct task_struct *task, u64 now)
{
	struct thread *thread = followed(task);

	if (!in_target_cgroup(task)) {
		if (thread)
			retire(task, thread);
	} else if (!thread) {
		adopt(task, now, RUNNING, 0);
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
	now = bpf_ktime_get_ns();
	if (cpu->resuming) {
		struct stack_message *message = draft(MESSAGE_WAIT);

		cpu->resuming = 0;
		if (message)
			lose_wait(message);
	}
	if (follow == FOLLOW_CGROUPS) {
		check_cgroup(prev, now);
		check_cgroup(next, now);
	}
	thread = prev->pid ? followed(prev) : 0;
	if (thread && task_state(prev) & TASK_DEAD)
		retire(prev, thread);
	else if (thread)
		switch_out(thread, prev, now, preempted);
	thread = next->pid ? followed(next) : 0;
	if (thread)
		switch_in(ctx, cpu, thread, prev, next, now);

	if (now - cpu->last_switch >= LONG_TURN_NS && prev->pid) {
		cpu->long_turn_start = cpu->last_switch;
		cpu->long_turn_end = now;
		identify(prev, &cpu->long_turn_holder);
	}
	cpu->last_switch = now;
	return 0;
}

static __always_inline int finish_wait(void *ctx)
{
	struct cpu *cpu = this_cpu();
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
	return finish_wait(ctx);
}

#if defined(__TARGET_ARCH_arm64)
SEC("raw_tp/ipi_entry")
#else
SEC("raw_tp/irq_work_entry")
#endif
int perfbee_irq(void *ctx)
{
	return finish_wait(ctx);
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(perfbee_wakeup, struct task_struct *task)
{
	struct thread *thread = followed(task);

	if (thread && thread->state == BLOCKED) {
		thread->slept = elapse(thread, bpf_ktime_get_ns());
		thread->total[BLOCKED] += thread->slept;
		enqueue(thread, task);
	}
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
	if (thread->state == BLOCKED)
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
	thread->waker_cookie = message->cookie;
	if (!send_with_stacks(ctx, message))
		__sync_fetch_and_add(&losses.wakers, 1);
	return 0;
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(perfbee_new, struct task_struct *task)
{
	struct task_struct *parent = (void *)bpf_get_current_task();
	u64 key = (u64)task;
	bool wanted;

	if (!started)
		return 0;
	bpf_map_delete_elem(&threads, &key);
	if (follow == FOLLOW_ALL || follow == FOLLOW_CGROUPS)
		wanted = is_wanted(task);
	else
		// The first pass may not have reached the parent yet.
		wanted = inherit && (followed(parent) || (pass == PASS_ADOPT && is_wanted(parent)));
	if (wanted)
		adopt(task, bpf_ktime_get_ns(), RUNNABLE, 0);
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
	adopt(task, bpf_ktime_get_ns(), RUNNING, 0);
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
		u32 state = task->on_cpu ? RUNNING : task_state(task) ? BLOCKED : RUNNABLE;

		if ((pass == PASS_ADOPT || (pass == PASS_TOTALS && follow == FOLLOW_CGROUPS)) &&
		    is_wanted(task))
			adopt(task, bpf_ktime_get_ns(), state, WAIT_CUT);
		return 0;
	}
	if (pass == PASS_ADOPT)
		return 0;
	describe(&totals_draft, task, thread);
	bpf_seq_write(ctx->meta->seq, &totals_draft, sizeof(totals_draft));
	if (pass != PASS_LAST || totals_draft.thread.state == RUNNING)
		return 0;
	bytes = bpf_get_task_stack(task, parked_draft.frames, FRAME_BYTES, 0);
	parked_draft.kernel_bytes = bytes < 0 ? 0 : bytes;
	parked_draft.has_registers = read_registers(task, parked_draft.registers);
	if (thread->state == RUNNING || thread->total[RUNNING] != totals_draft.thread.total[RUNNING])
		parked_draft.kernel_bytes = parked_draft.has_registers = 0;
	bpf_seq_write(ctx->meta->seq, &parked_draft, sizeof(parked_draft));
	return 0;
}
