// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Programs for `stat -b`. `bpf_counted` replaces the zeros of the first name and the constant, so
// that a test's program has a name and a tag of its own.
// variant counted_no_btf: -g0 -DNO_BTF
#include "burn.h"

#define CONSTANT 0x5ca1ab1e

// On arm64, a turn is 35 instructions.
SEC("tc")
int counted_program_00000000(struct __sk_buff *skb)
{
	u64 value = skb->len ^ CONSTANT;

	BURN(value, 100);
	return value & 1;
}

// It runs with interrupts off.
SEC("raw_tp/sched_switch")
int counted_switch(void *ctx)
{
	u64 value = bpf_get_smp_processor_id();

	BURN(value, 5);
	return value & 1;
}

#ifndef NO_BTF
// It can be preempted. A test run of a network program cannot, since that holds off softirqs.
SEC("syscall")
int counted_sleepable(void *ctx)
{
	u64 value = bpf_get_prandom_u32();

	BURN(value, 400);
	return value & 1;
}

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u32);
} counted_tail_calls SEC(".maps");

SEC("tc")
int counted_caller(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &counted_tail_calls, 0);
	return 0;
}

// The next one runs inside it.
SEC("tc")
int counted_outer(struct __sk_buff *skb)
{
	char format[] = "counted";

	return bpf_trace_printk(format, sizeof(format)) & 1;
}

SEC("raw_tp/bpf_trace_printk")
int counted_inner(void *ctx)
{
	return 0;
}

__noinline int counted_function(struct __sk_buff *skb)
{
	return skb->len & 1;
}

SEC("tc")
int counted_host(struct __sk_buff *skb)
{
	return counted_function(skb);
}

SEC("freplace/counted_function")
int counted_guest(struct __sk_buff *skb)
{
	u64 value = skb->len;

	BURN(value, 100);
	return value & 1;
}
#endif
