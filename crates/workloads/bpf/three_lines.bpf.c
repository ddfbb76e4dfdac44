// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Three lines that cost 5:3:2, in two sub-functions and a tail call, and far more than the calls do
// in an emulator. In the variant, the second line costs 8, and the first two have moved.
// variant three_lines_slower: -DSLOWER
#include "burn.h"

#define FIRST_COST 400
#define THIRD_COST 160

#ifndef SLOWER
#define SECOND_COST 240

static __noinline u64 first_sub_function_of_three(u64 value)
{
	BURN(value, FIRST_COST);
	return value;
}

static __noinline u64 second_sub_function_of_three(u64 value)
{
	BURN(value, SECOND_COST);
	return value;
}
#else
#define SECOND_COST 640

static __noinline u64 first_sub_function_of_three(u64 value)
{
	BURN(value, FIRST_COST);
	return value;
}

static __noinline u64 second_sub_function_of_three(u64 value)
{
	BURN(value, SECOND_COST);
	return value;
}
#endif

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 2);
	__type(key, u32);
	__type(value, u32);
} three_lines_tail_calls SEC(".maps");

SEC("tc")
int three_lines_entry_point(struct __sk_buff *skb)
{
	u64 value = first_sub_function_of_three(skb->len);

	value = second_sub_function_of_three(value);
	bpf_tail_call(skb, &three_lines_tail_calls, 0);
	return value & 1;
}

SEC("tc")
int three_lines_tail_call_target(struct __sk_buff *skb)
{
	u64 value = skb->len;

	BURN(value, THIRD_COST);
	return value & 1;
}

// Runs only once `bpf_run -s` has put it in the tail call's slot.
SEC("tc")
int three_lines_replacement(struct __sk_buff *skb)
{
	u64 other = skb->len;

	BURN(other, THIRD_COST);
	return other & 2;
}
