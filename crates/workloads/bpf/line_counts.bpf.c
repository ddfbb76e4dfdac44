// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Lines that run a known number of times, in the shapes that a compiler gives them. "hits: N" is
// that number for one run on a packet of 64 zeros. The variant turns once more.
// variant line_counts_longer: -DTURNS=601
#include "base.h"

#ifndef TURNS
#define TURNS 600
#endif

struct __sk_buff {
	u32 len;
};

struct bpf_spin_lock {
	u32 value;
};

struct guarded {
	struct bpf_spin_lock lock;
	u32 count;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct guarded);
} guarded SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 2);
	__type(key, u32);
	__type(value, u32);
} next_programs SEC(".maps");

const volatile bool is_enabled;
volatile u64 sink, table[16];
u16 words[10];

#define THREE_DRAWS() (bpf_get_prandom_u32() + bpf_get_prandom_u32() + bpf_get_prandom_u32())

static __noinline u64 plain_loop(u64 value)
{
#pragma nounroll
	for (int i = 0; i < TURNS; i++) // hits: 600
		value = value * 33 ^ i; // hits: 600
	return value; // hits: 1
}

static __noinline u64 unrolled_loops(u64 value)
{
#pragma unroll
	for (int i = 0; i < 8; i++)
		value = (value ^ table[i]) * 16777619; // hits: 8
#pragma unroll
	for (int i = 1; i <= 7; i++)
		sink += i; // hits: 7
#pragma unroll
	for (int i = 0; i < 5; i++)
		bpf_get_prandom_u32(); // hits: 5
	u32 sum = 0;

#pragma unroll
	for (int i = 0; i < 10; i++)
		sum += words[i]; // hits: 10
	sink = sum;
#pragma unroll 4
	for (int i = 0; i < 42; i++)
		value = (value ^ value >> 7) * 31; // hits: 42
	return value;
}

static __noinline u64 rotated_loop(u32 turns)
{
	u64 value = sink; // hits: 1

#pragma nounroll
	for (u32 i = 0; i < (turns & 127); i++) {
		if (i % 4 == 1) // hits: 64
			sink = i; // hits: 16
		else
			value += bpf_get_prandom_u32(); // hits: 48
	}
	return value;
}

static __always_inline u64 inlined(u64 value)
{
	if (value == table[1]) // hits: 3
		sink = bpf_get_smp_processor_id(); // hits: 1
	return value * value; // hits: 3
}

__noinline int global_function(int value)
{
	return value * 3; // hits: 2
}

static __noinline u64 split_lines(u32 len)
{
	struct { u64 a, b, c; } key = {}; // hits: 1

	key.b = THREE_DRAWS(); // hits: 1
	if (len > 10 && len != 33 && table[2] == 0) // hits: 1
		sink = bpf_get_numa_node_id(); // hits: 1
	return (u64)bpf_map_lookup_elem(&guarded, &key) != 0;
}

static __noinline int never_called(void)
{
	return bpf_get_prandom_u32() & 1; // hits: 0
}

SEC("tc")
int count_lines(struct __sk_buff *skb)
{
	struct guarded *shared = bpf_map_lookup_elem(&guarded, &(u32){ 0 });
	u32 len = skb->len;

	if (!shared)
		return 1;
	bpf_spin_lock(&shared->lock);
	if (len == 64) // hits: 1
		shared->count++; // hits: 1
	bpf_spin_unlock(&shared->lock);

	if (table[4] == 65) // hits: 1
		sink = bpf_ktime_get_ns(); // hits: 0
	if (is_enabled) // hits: 1
		sink = never_called(); // hits: 0
	sink = plain_loop(len) + unrolled_loops(len) + rotated_loop(len) + split_lines(len); // hits: 1
	sink = inlined(len);
	sink = inlined(table[3]);
	sink = inlined(len + 1);
	sink = global_function(len) + global_function(len + 1); // hits: 1
	bpf_tail_call(skb, &next_programs, 1); // hits: 1
	bpf_tail_call(skb, &next_programs, 0); // hits: 1
	return bpf_get_prandom_u32() & 1; // hits: 0
}

SEC("tc")
int after_tail_call(struct __sk_buff *skb)
{
	return skb->len / 32; // hits: 1
}

SEC("tc")
int never_run(struct __sk_buff *skb)
{
	return skb->len % 3; // hits: 0
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
