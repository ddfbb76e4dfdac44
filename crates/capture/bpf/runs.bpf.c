// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Reads counters on entry to another BPF program and on exit from it. There is a copy of this
// object for each such program. All share the counters and `perfbee_frame`.
#include "counters.h"

const volatile u32 event_count;
// Tells this copy from the others.
const volatile u32 copy;

// The run that last began on a CPU. It is measured only if nothing else happens until it ends: no
// context switch, device interrupt or softirq, and no entry to or exit from a watched program.
// Each of those raises `happened`.
struct frame {
	u64 happened;
	u64 began_at;
	u64 copy;
	u64 time;
	struct count counts[MAX_EVENTS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, u32);
	__type(value, struct frame);
	__uint(max_entries, 1);
} perfbee_frame SEC(".maps");

struct sum {
	u64 value;
	// The runs that `value` covers.
	u64 runs;
};

struct sums {
	u64 runs;
	struct sum time;
	struct sum events[MAX_EVENTS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, u32);
	__type(value, struct sums);
	__uint(max_entries, 1);
} perfbee_sums SEC(".maps");

#define UNREAD ((u64)-1)

static __always_inline void *first(void *map)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(map, &zero);
}

static __always_inline u64 happened(struct frame *frame)
{
	return *(volatile u64 *)&frame->happened;
}

static __always_inline void add(struct sum *sum, u64 value)
{
	__sync_fetch_and_add(&sum->value, value);
	__sync_fetch_and_add(&sum->runs, 1);
}

SEC("fentry")
int perfbee_enter(void *ctx)
{
	struct frame *frame = first(&perfbee_frame);
	struct sums *sums = first(&perfbee_sums);
	u32 cpu = bpf_get_smp_processor_id();
	u64 began_at;

	if (!frame || !sums)
		return 0;
	__sync_fetch_and_add(&sums->runs, 1);
	began_at = happened(frame) + 1;
	__sync_fetch_and_add(&frame->happened, 1);
	for (u32 event = 0; event < event_count && event < MAX_EVENTS; event++)
		if (!read_counter(cpu, event, &frame->counts[event]))
			frame->counts[event].waited = UNREAD;
	frame->copy = copy;
	// Last here and first on exit, so that the time leaves out the reading of counters.
	*(volatile u64 *)&frame->time = bpf_ktime_get_ns();
	*(volatile u64 *)&frame->began_at = began_at;
	return 0;
}

SEC("fexit")
int perfbee_leave(void *ctx)
{
	u64 time = bpf_ktime_get_ns(), deltas[MAX_EVENTS] = {}, began_at;
	struct frame *frame = first(&perfbee_frame);
	u32 cpu = bpf_get_smp_processor_id();
	struct sums *sums;
	bool ours;

	if (!frame)
		return 0;
	began_at = *(volatile u64 *)&frame->began_at;
	ours = frame->copy == copy;
	time -= frame->time;
	for (u32 event = 0; event < event_count && event < MAX_EVENTS; event++) {
		struct count now, *then = &frame->counts[event];
		// An event that had to wait for the hardware has missed part of the run. One whose
		// time stands still was frozen when its CPU went offline.
		bool whole = read_counter(cpu, event, &now) && now.waited == then->waited &&
			     now.enabled != then->enabled;

		deltas[event] = whole ? now.value - then->value : UNREAD;
	}
	__sync_fetch_and_add(&frame->happened, 1);
	sums = first(&perfbee_sums);
	if (!sums || !ours || happened(frame) != began_at + 1)
		return 0;
	add(&sums->time, time);
	for (u32 event = 0; event < event_count && event < MAX_EVENTS; event++)
		if (deltas[event] != UNREAD)
			add(&sums->events[event], deltas[event]);
	return 0;
}

SEC("raw_tp")
int perfbee_disturb(void *ctx)
{
	struct frame *frame = first(&perfbee_frame);

	if (frame)
		frame->happened++;
	return 0;
}

// Measuring this one gives the cost of measuring.
SEC("socket")
int perfbee_empty(void *ctx)
{
	return 0;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
