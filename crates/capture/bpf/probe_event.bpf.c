// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Passes each hit of one probe to the gates that are open for it. `probe_event.rs` says why.
#include "user_stack_kernel.h"

// These two are as in `probe_event.rs`.
#define SLOT_BITS 20
#define GATES_OF_A_CPU 512
#define MOST_EVENTS 1024
#define ENOSPC 28
#define STATE_INACTIVE 0
#if defined(__TARGET_ARCH_arm64)
#define PUSHED_BY_CALL 0
#else
#define PUSHED_BY_CALL 8
#endif

char LICENSE[] SEC("license") = "Dual BSD/GPL";

// A task's gate has this in `config1`, above its slot in `counts`.
const volatile u64 token = 0;
const volatile bool follows_tasks = false;
// The hits that make one sample. With 0, they are only counted.
const volatile u64 period = 0;
const volatile bool has_reentries = false;

// The most gates that any CPU has.
u32 columns = 0;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct perf_event_attr {
	u64 config1;
};
struct list_head {
	struct list_head *next;
};
struct perf_event_context {
	struct list_head event_list;
};
enum perf_event_state { PERF_EVENT_STATE_OFF = -1 };
struct perf_event {
	struct list_head event_entry;
	struct perf_event *group_leader;
	enum perf_event_state state;
	struct perf_event_attr attr;
};
struct task_struct___events {
	void *perf_event_ctxp;
};
struct task_struct___two_contexts {
	void *perf_event_ctxp[2];
};
#pragma clang attribute pop

// A row for each CPU.
struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, 4);
	__uint(value_size, 4);
} gates SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, u32);
	__type(value, u64);
} counts SEC(".maps");

// For a thread that is about to reach an entry from within the function: its stack pointer there.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__type(key, u64);
	__type(value, u64);
} reentries SEC(".maps");

static __always_inline bool is_enabled(struct perf_event *event)
{
	return (s32)BPF_CORE_READ(event, state) >= STATE_INACTIVE;
}

// The slot of the task's gate, or -1. Global, so that the verifier checks it once.
__noinline int open_gate_in(u64 address)
{
	struct perf_event_context *context = (void *)address;
	struct list_head *head, *entry;
	struct perf_event *event;
	u64 config1 = 0;

	if (!context)
		return -1;
	head = entry = &context->event_list;
	for (int seen = 0; seen < MOST_EVENTS; seen++) {
		entry = BPF_CORE_READ(entry, next);
		if (entry == head)
			return -1;
		event = (void *)entry - bpf_core_field_offset(struct perf_event, event_entry);
		config1 = BPF_CORE_READ(event, attr.config1);
		if (config1 >> SLOT_BITS == token)
			break;
	}
	if (config1 >> SLOT_BITS != token || !is_enabled(event) ||
	    !is_enabled(BPF_CORE_READ(event, group_leader)))
		return -1;
	return config1 & ((1 << SLOT_BITS) - 1);
}

// Before 6.2, a task had two places for its events.
static __always_inline int open_gate_of_task(void)
{
	struct task_struct___two_contexts *older = (void *)bpf_get_current_task();
	struct task_struct___events *task = (void *)older;
	int slot;

	if (bpf_core_field_exists(task->perf_event_ctxp))
		return open_gate_in((u64)BPF_CORE_READ(task, perf_event_ctxp));
	slot = open_gate_in((u64)BPF_CORE_READ(older, perf_event_ctxp[1]));
	return slot >= 0 ? slot : open_gate_in((u64)BPF_CORE_READ(older, perf_event_ctxp[0]));
}

__noinline int count(u32 slot)
{
	u64 *hits = bpf_map_lookup_elem(&counts, &slot);

	if (hits)
		__sync_fetch_and_add(hits, 1);
	return 0;
}

__noinline int is_due(u32 slot)
{
	u64 *hits = bpf_map_lookup_elem(&counts, &slot);

	return period <= 1 || (hits && (*hits + 1) % period == 0);
}

// The kernel writes only to an event that is running, which is how one that is disabled, or whose
// cgroup is not on the CPU, lets nothing pass. A running event without a ring is out of room.
static __always_inline bool is_taken(void *ctx, u32 slot)
{
	u32 nothing = 0;
	long error = bpf_perf_event_output(ctx, &gates, slot, &nothing, sizeof(nothing));

	return error == 0 || error == -ENOSPC;
}

static __always_inline int hit(void *ctx)
{
	u32 first = bpf_get_smp_processor_id() * GATES_OF_A_CPU;

	if (follows_tasks) {
		int slot = open_gate_of_task();

		if (slot < 0)
			return 0;
		if (period && is_due(first))
			is_taken(ctx, first);
		count(period ? first : slot);
		return 0;
	}
	// With a period, every column has a second gate after it, which has no ring and only tells.
	for (u32 column = 0; column < GATES_OF_A_CPU && column < columns; column++) {
		if (!is_taken(ctx, first + column + (period > 1)))
			goto next;
		if (period > 1 && is_due(first + column))
			is_taken(ctx, first + column);
		count(first + column);
next:
		column += period > 1;
	}
	return 0;
}

SEC("kprobe")
int perfbee_kernel(void *ctx)
{
	return hit(ctx);
}

SEC("uprobe")
int perfbee_entry(u64 *registers)
{
	u64 thread = bpf_get_current_pid_tgid();
	u64 *expected = has_reentries ? bpf_map_lookup_elem(&reentries, &thread) : 0;

	if (expected) {
		bool is_reentry = *expected == registers[USER_SP];

		bpf_map_delete_elem(&reentries, &thread);
		if (is_reentry)
			return 0;
	}
	return hit(registers);
}

static __always_inline int expect_reentry(u64 sp)
{
	u64 thread = bpf_get_current_pid_tgid();

	bpf_map_update_elem(&reentries, &thread, &sp, BPF_ANY);
	return 0;
}

SEC("uprobe")
int perfbee_loop(u64 *registers)
{
	return expect_reentry(registers[USER_SP]);
}

SEC("uprobe")
int perfbee_part(u64 *registers)
{
	return expect_reentry(registers[USER_SP] - PUSHED_BY_CALL);
}

// The jump may not have been taken.
SEC("uprobe")
int perfbee_exit(void *ctx)
{
	u64 thread = bpf_get_current_pid_tgid();

	bpf_map_delete_elem(&reentries, &thread);
	return 0;
}
