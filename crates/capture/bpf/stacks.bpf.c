// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Copies the user stack for each sample, into a ring of its own.
//
// An event that has a program drops every sample taken within a kprobe or tracepoint program, or
// within a system call on a map. So these hooks run beside the sample, in the same interrupt.
enum hook { HOOK_TIMER, HOOK_PMU, HOOK_TRACEPOINT, HOOK_EVENT, HOOK_PROBE, HOOKS };
#define STACK_DRAFTS HOOKS
#include "user_stack.h"

#define BPF_F_CURRENT_CPU 0xffffffffULL
// Copies in interrupts may take one part in this many of a CPU. A copy that seems to take longer
// than any can was held up by a hypervisor.
#define SHARE_OF_CPU 4
#define LONGEST_COPY_NS 2000000
// For each of these that a CPU's copies are in debt, it makes half as many.
#define DEBT_STEP_NS 10000000
#define MOST_HALVINGS 16
// A task that has more events than this is taken to have ours.
#define MOST_EVENTS 512
// "arm-pmu"
#define ARM_PMU_NAME 0x756d702d6d7261ULL

char LICENSE[] SEC("license") = "Dual BSD/GPL";

// What the recording's clocks and tracepoints have as `config2`.
const volatile u64 token = 0;
// The events are opened on tasks, and not on whole CPUs.
const volatile bool follows_tasks = false;

// What it costs to fill a kilobyte of a ring, which the recorder needs time to empty.
u64 ns_for_a_kilobyte = 0;
// With `has_user`, the samples of other users are dropped, and their stacks must use up no budget.
bool has_user = false;
u32 user = 0;

// These bring their types into the skeleton.
const struct piece_header *unused_header;
const enum piece_kind *unused_kind;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct perf_event_attr {
	u64 config2;
};
struct hrtimer {
	void *function;
};
struct hw_perf_event {
	struct hrtimer hrtimer;
};
struct list_head {
	struct list_head *next;
};
struct perf_event_context {
	struct list_head event_list;
};
struct perf_event {
	struct list_head event_entry;
	struct perf_event_attr attr;
	struct hw_perf_event hw;
};
struct irqaction {
	const char *name;
};
struct task_struct___events {
	void *perf_event_ctxp;
};
struct task_struct___two_contexts {
	void *perf_event_ctxp[2];
};
#pragma clang attribute pop

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, 4);
	__uint(value_size, 4);
} rings SEC(".maps");

struct budget {
	// The time by which the copies so far are paid for.
	u64 paid_until;
	// Counts what has been sent.
	u64 bytes;
	// Of this many samples in a row, one is copied: the one that has `chosen` more after it.
	u32 weight;
	u32 chosen;
	u32 left;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct budget);
} budgets SEC(".maps");

static __always_inline bool is_other_user(void)
{
	return has_user && (u32)bpf_get_current_uid_gid() != user;
}

static __always_inline struct budget *own_budget(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&budgets, &zero);
}

static __always_inline bool send_piece(void *ctx, struct stack_piece *piece, u64 size)
{
	struct budget *budget = own_budget();

	if (!budget || bpf_perf_event_output(ctx, &rings, BPF_F_CURRENT_CPU, piece, size))
		return false;
	budget->bytes += size;
	return true;
}

// The choice is made ahead and at random, so that no kind of stack is favoured.
static __always_inline u32 next_weight(struct budget *budget, u64 now)
{
	u64 halvings;

	if (!budget->left) {
		halvings = budget->paid_until > now ? (budget->paid_until - now) / DEBT_STEP_NS : 0;
		budget->left = budget->weight = 1 << (halvings < MOST_HALVINGS ? halvings : MOST_HALVINGS);
		budget->chosen = bpf_get_prandom_u32() & (budget->weight - 1);
	}
	return --budget->left == budget->chosen ? budget->weight : 0;
}

// The kernel's own throttling does not see this time, and a high rate would leave no other. So
// where stacks are costly, fewer samples are kept, and each stands for several.
static __always_inline int copy_within_budget(void *ctx, enum hook hook)
{
	struct budget *budget = own_budget();
	u64 began = bpf_ktime_get_ns(), bytes, for_time, for_room;
	u32 weight;

	if (!budget || is_other_user())
		return 0;
	weight = next_weight(budget, began);
	bytes = budget->bytes;
	send_weighted_stack(ctx, hook, weight);
	if (!weight)
		return 0;
	for_time = bpf_ktime_get_ns() - began;
	for_time = (for_time < LONGEST_COPY_NS ? for_time : LONGEST_COPY_NS) * SHARE_OF_CPU;
	for_room = (budget->bytes - bytes) * ns_for_a_kilobyte / 1024;
	budget->paid_until = (budget->paid_until > began ? budget->paid_until : began) +
			     (for_time > for_room ? for_time : for_room);
	return 0;
}

// Most timers are in no event, and what is read around them is then something else.
SEC("raw_tp/hrtimer_expire_entry")
int BPF_PROG(perfbee_timer, void *timer)
{
	struct perf_event *event = timer - bpf_core_field_offset(struct perf_event, hw.hrtimer);

	return BPF_CORE_READ(event, attr.config2) == token ? copy_within_budget(ctx, HOOK_TIMER) : 0;
}

// Neither says whose counter it was. A copy for another profiler's sample is never claimed.
#if defined(__TARGET_ARCH_arm64)
SEC("raw_tp/irq_handler_entry")
int BPF_PROG(perfbee_pmu, int irq, struct irqaction *action)
{
	u64 name = 0;

	bpf_probe_read_kernel(&name, sizeof(name), BPF_CORE_READ(action, name));
	return name == ARM_PMU_NAME ? copy_within_budget(ctx, HOOK_PMU) : 0;
}
#else
SEC("raw_tp/nmi_handler")
int BPF_PROG(perfbee_pmu, void *handler, s64 took, int handled)
{
	return handled > 0 ? copy_within_budget(ctx, HOOK_PMU) : 0;
}
#endif

// Global, so that the verifier checks it once.
__noinline int has_our_event(u64 address)
{
	struct perf_event_context *context = (void *)address;
	struct list_head *head, *entry;
	struct perf_event *event;

	if (!context)
		return false;
	head = entry = &context->event_list;
	for (int seen = 0; seen < MOST_EVENTS; seen++) {
		entry = BPF_CORE_READ(entry, next);
		if (entry == head)
			return false;
		event = (void *)entry - bpf_core_field_offset(struct perf_event, event_entry);
		if (BPF_CORE_READ(event, attr.config2) == token)
			break;
	}
	return true;
}

// A tracepoint fires for every task. Before 6.2, a task had two places for its events.
static __always_inline bool may_be_sampled(void)
{
	struct task_struct___two_contexts *older = (void *)bpf_get_current_task();
	struct task_struct___events *task = (void *)older;

	if (!follows_tasks)
		return !is_other_user();
	if (bpf_core_field_exists(task->perf_event_ctxp))
		return has_our_event((u64)BPF_CORE_READ(task, perf_event_ctxp));
	return has_our_event((u64)BPF_CORE_READ(older, perf_event_ctxp[0])) ||
	       has_our_event((u64)BPF_CORE_READ(older, perf_event_ctxp[1]));
}

SEC("raw_tp")
int perfbee_trace(void *ctx)
{
	if (may_be_sampled())
		send_user_stack(ctx, HOOK_TRACEPOINT);
	return 0;
}

// These run just before the program of a probe event, which makes the sample.
SEC("uprobe")
int perfbee_uprobe(void *ctx)
{
	if (may_be_sampled())
		send_user_stack(ctx, HOOK_PROBE);
	return 0;
}

SEC("kprobe")
int perfbee_kprobe(void *ctx)
{
	if (may_be_sampled())
		send_user_stack(ctx, HOOK_PROBE);
	return 0;
}

// The rest do sit on events, which no program or map operation can cause. 1 keeps the sample.
SEC("tracepoint")
int perfbee_syscall(void *ctx)
{
	if (may_be_sampled())
		send_user_stack(ctx, HOOK_TRACEPOINT);
	return 1;
}

SEC("perf_event")
int perfbee_event(void *ctx)
{
	if (!is_other_user())
		send_user_stack(ctx, HOOK_EVENT);
	return 1;
}
