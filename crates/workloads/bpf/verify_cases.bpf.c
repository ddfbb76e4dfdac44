// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// variant no_programs: -DNO_PROGRAMS
#include "walked.h"

// Their loader is to size them.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, u32);
	__type(value, u64);
} sizeless SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} sizeless_ring SEC(".maps");

#ifndef NO_PROGRAMS
SEC("xdp")
int looks_up(struct xdp_md *context)
{
	u32 key = 0;

	return bpf_map_lookup_elem(&sizeless, &key) != 0;
}

const volatile int calls_deep = 0;

static __noinline int large_frame(int at)
{
	volatile char bytes[256];

	bytes[at & 255] = at;
	return bytes[at >> 8 & 255];
}

static __noinline int small_frame(int at)
{
	volatile char bytes[64];

	bytes[at & 63] = at;
	if (calls_deep)
		at = large_frame(at);
	return bytes[at & 63];
}

SEC("xdp")
int dead_call(struct xdp_md *context)
{
	return small_frame(context->ingress_ifindex) + large_frame(context->ingress_ifindex);
}

struct iphdr {
	int no_such_field;
} __attribute__((preserve_access_index));

// The kernel remarks on this argument's type, and goes on.
SEC("raw_tp/sched_switch")
int untyped(void *context)
{
	return __builtin_preserve_field_info(((struct iphdr *)0)->no_such_field, BPF_FIELD_BYTE_OFFSET);
}
#endif
