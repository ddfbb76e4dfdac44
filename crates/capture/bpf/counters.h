// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Reading a perf counter, for the programs that count.
#pragma once

#include "base.h"

#define MAX_EVENTS 32

struct bpf_perf_event_value {
	u64 counter;
	u64 enabled;
	u64 running;
};

struct count {
	u64 value;
	u64 enabled;
	// The part of `enabled` in which another event had the hardware. Unlike the running time it
	// stays 0 without multiplexing, so reading a count in mid-update never scales it.
	u64 waited;
};

// The counter of event E on CPU C is at C * MAX_EVENTS + E. The loader sets the size.
struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(map_flags, BPF_F_PRESERVE_ELEMS);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u32));
	__uint(max_entries, MAX_EVENTS);
} perfbee_events SEC(".maps");

// False where the kernel lacks bpf_perf_event_read_value().
const volatile bool reads_times = true;

static __always_inline bool read_counter(u32 cpu, u32 event, struct count *count)
{
	u32 index = cpu * MAX_EVENTS + event;
	struct bpf_perf_event_value read = {};

	if (reads_times) {
		if (bpf_perf_event_read_value(&perfbee_events, index, &read, sizeof(read)))
			return false;
	} else {
		read.counter = bpf_perf_event_read(&perfbee_events, index);
		if (read.counter >= (u64)-4095)
			return false;
		read.enabled = read.running = bpf_ktime_get_ns();
	}
	count->value = read.counter;
	count->enabled = read.enabled;
	count->waited = read.enabled - read.running;
	return true;
}
