// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The ring of pauses and spans. It is apart from that of the stacks, which could crowd them out.
#pragma once
#include "base.h"

#define BPF_RB_AVAIL_DATA 0
#define TIMELINE_BYTES_IN_RING (sizeof(struct timeline_message) + 8)

// The wakers are numbered as in `perfdata::extension::Waker`.
enum timeline_kind {
	WAKER_UNKNOWN,
	WAKER_PREEMPTED,
	WAKER_THREAD,
	WAKER_EXIT,
	WAKER_FORK,
	WAKER_OUTSIDER,
	WAKER_TIMER,
	WAKER_DISK,
	WAKER_NETWORK,
	WAKER_INTERRUPT,
	// Not a pause.
	TIMELINE_SPAN = 0x100,
	// A span that has gone on in another function, and will return to `address`.
	TIMELINE_TAIL_CALL,
};

struct timeline_message {
	u64 start;
	u64 end;
	// When a pause was woken, or an address.
	u64 woken_or_address;
	u32 tid;
	// The waker of a pause, or the process of a span.
	u32 waker_or_pid;
	u32 kind;
	u32 cpu_or_name;
};

// The stretch in which messages were missed. The recorder takes it by clearing `since`.
struct gap {
	u64 since;
	u64 until;
};

const volatile u64 timeline_bytes = 0;
struct gap gap;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} timeline_ring SEC(".maps");

static __always_inline void note_gap(u64 since, u64 until)
{
	if (gap.until < until)
		gap.until = until;
	barrier();
	if (!gap.since || since < gap.since)
		gap.since = since;
}

// Pauses leave the last quarter to spans, whose count must be exact.
static __always_inline bool send_to_timeline(struct timeline_message *message)
{
	u64 used = bpf_ringbuf_query(&timeline_ring, BPF_RB_AVAIL_DATA);
	bool has_room = message->kind >= TIMELINE_SPAN || used < timeline_bytes / 4 * 3;
	// Each wake-up of the reader takes an interrupt, so few messages ask for one.
	bool wakes = message->kind == TIMELINE_TAIL_CALL ||
		     (used > timeline_bytes / 16 && used % 65536 < TIMELINE_BYTES_IN_RING);

	if (has_room && !bpf_ringbuf_output(&timeline_ring, message, sizeof(*message),
					    wakes ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP))
		return true;
	note_gap(message->end, message->end);
	return false;
}
