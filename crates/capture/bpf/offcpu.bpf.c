// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Follows threads through blocked, runnable and running, and samples their waits.
//
// A thread's stacks do not change while it is off the CPU. So they are taken when it resumes, once
// the wait's length is known, and only for the waits that become samples.
#include "offcpu_lives.h"
#include "offcpu_pauses.h"
#include "offcpu_waits.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

const volatile bool inherit = true;

enum pass pass;
struct totals_message totals_draft;
struct open_wait_stack open_wait_draft;
// These bring their types into the skeleton.
const struct stack_message *unused_message;
const enum message_kind *unused_kind;
const enum held_by *unused_holder;
const enum thread_state *unused_state;
const struct timeline_message *unused_pause;
const enum timeline_kind *unused_waker;
const enum stay *unused_stay;

SEC("tp_btf/sched_switch")
int BPF_PROG(perfbee_switch, bool preempted, struct task_struct *prev, struct task_struct *next)
{
	struct cpu *cpu = this_cpu();
	struct thread *thread;
	u64 now, time = 0;

	if (!cpu || !started)
		return 0;
	now = cpu_clock(next);
	drop_draft(cpu);
	if (has_changing_members()) {
		check_membership(prev);
		check_membership(next);
	}
	if (timeline)
		leave_interrupts();
	thread = listed(prev);
	if (thread && task_state(prev) & TASK_DEAD) {
		if (thread->is_retiring)
			remove_thread(prev);
		else
			retire(prev, thread, false);
	} else if (thread) {
		if (timeline) {
			time = bpf_ktime_get_ns();
			begin_pause(thread, goes_to_sleep(preempted, prev), time);
		}
		if (!thread->is_retiring)
			switch_out(thread, prev, preempted);
	}
	thread = listed(next);
	if (timeline && thread)
		end_pause(thread, task_state(next), time ?: bpf_ktime_get_ns());
	if (unless_retiring(thread))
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

SEC("raw_tp/sched_exit_tp")
int perfbee_resume(void *ctx)
{
	struct task_struct *task = current_task();
	struct cpu *cpu = this_cpu();

	// Some kernels do not report every switch.
	if (cpu && cpu->current != (u64)task) {
		struct thread *thread = listed(task);

		drop_draft(cpu);
		cpu->current = (u64)task;
		cpu->last_switch = cpu_clock(task);
		if (timeline && thread &&
		    (thread->pause.stay != STAY_UNSEEN || thread->state != RUNNING))
			end_pause(thread, task_state(task), bpf_ktime_get_ns());
		if (unless_retiring(thread) && thread->state != RUNNING)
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

// Only where wake-ups are inferred.
SEC("tp_btf/sched_migrate_task")
int BPF_PROG(perfbee_migrate, struct task_struct *task)
{
	struct thread *thread = task->on_rq ? followed(task) : 0;

	if (!thread)
		return 0;
	// While it is still known in which queue it has waited.
	infer_wakeup(thread, task);
	// A task may stay in its queue for a while asleep. If it is moved then, the account goes wrong.
	if (thread->state == BLOCKED) {
		thread->delay_before = DELAY_UNKNOWN;
		ask_for_wakeups();
	}
	return 0;
}

// Unlike sched_wakeup, this always runs in the waker.
SEC("tp_btf/sched_waking")
int BPF_PROG(perfbee_waking, struct task_struct *task)
{
	struct thread *thread = listed(task);
	struct stack_message *message;
	struct sampler *sampler;
	u64 now, length = 0;
	bool is_own = false;
	struct cpu *cpu;

	if (!thread || (u64)task == bpf_get_current_task())
		return 0;
	now = bpf_ktime_get_ns();
	if (timeline)
		is_own = note_waker(thread, task, now);
	if (thread->is_retiring)
		return 0;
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
			       (timeline ? is_own : is_in_system_call(current_task()));
	// An interrupt came upon a task whose code the recording knows nothing of.
	if (whole_stacks && !message->is_outsider && !thread_at(bpf_get_current_task()))
		message->has_registers = false;
	thread->waker_cookie = message->cookie;
	if (!send_with_stacks(ctx, message, MESSAGE_WAKER))
		__sync_fetch_and_add(&losses.wakers, 1);
	return 0;
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(perfbee_new, struct task_struct *task)
{
	struct task_struct *parent = (void *)bpf_get_current_task();
	struct cause cause = {};
	struct thread *thread;
	bool wanted;

	if (!started)
		return 0;
	remove_thread(task);
	if (follow == FOLLOW_ALL || has_changing_members())
		wanted = is_wanted(task);
	else
		// The first pass may not have reached the parent yet.
		wanted = inherit && (thread_at((u64)parent) ||
				     (pass == PASS_ADOPT && is_wanted(parent)));
	if (!wanted)
		return 0;
	adopt(task, RUNNABLE, WAIT_NEW);
	thread = timeline ? followed(task) : 0;
	if (thread) {
		find_cause(&cause);
		note_birth(thread, cause.kind == WAKER_THREAD ? WAKER_FORK : cause.kind, cause.tid);
	}
	return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(perfbee_exec, struct task_struct *task)
{
	u64 tid = visible_id(task);
	struct thread *thread;
	u32 old_tid = 0;

	if (!started)
		return 0;
	if (follow == FOLLOW_USER)
		check_membership(task);
	thread = followed(task);
	if (thread) {
		if (thread->tid == tid)
			return 0;
		// A thread that calls exec takes over its leader's id.
		old_tid = thread->tid;
		retire(task, thread, false);
	} else if (follow != FOLLOW_COMMAND || bpf_map_delete_elem(&targets, &tid)) {
		return 0;
	}
	adopt(task, RUNNING, 0);
	thread = timeline && old_tid ? followed(task) : 0;
	if (thread) {
		note_birth(thread, WAKER_FORK, old_tid);
		end_pause(thread, false, thread->start);
	}
	return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(perfbee_exit, struct task_struct *task)
{
	struct thread *thread = followed(task);

	if (thread)
		retire(task, thread, timeline);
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
		if ((pass == PASS_ADOPT || has_changing_members()) && is_wanted(task))
			adopt_existing(task);
		return 0;
	}
	if (pass == PASS_ADOPT)
		return 0;
	describe(&totals_draft, task, thread);
	if (pass == PASS_STACKS)
		infer_wakeup(&totals_draft.thread, task);
	bpf_seq_write(ctx->meta->seq, &totals_draft, sizeof(totals_draft));
	if (pass != PASS_STACKS || totals_draft.thread.state == RUNNING)
		return 0;
	bytes = bpf_get_task_stack(task, open_wait_draft.frames, FRAME_BYTES, 0);
	open_wait_draft.kernel_bytes = bytes < 0 ? 0 : bytes;
	open_wait_draft.has_registers = read_registers(task, open_wait_draft.registers);
	find_stack_tops(task, &open_wait_draft);
	if (thread->state == RUNNING || thread->total[RUNNING] != totals_draft.thread.total[RUNNING])
		open_wait_draft.kernel_bytes = open_wait_draft.has_registers = 0;
	bpf_seq_write(ctx->meta->seq, &open_wait_draft, sizeof(open_wait_draft));
	return 0;
}
