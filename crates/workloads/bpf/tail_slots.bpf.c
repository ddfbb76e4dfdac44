// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Programs that share one tail-call table, and jump through different slots of it.
#include "burn.h"

#define STAGE(name)                                                                                \
	SEC("tc")                                                                                  \
	int name(struct __sk_buff *skb)                                                            \
	{                                                                                          \
		u64 value = skb->len;                                                              \
		BURN(value, 20);                                                                   \
		return value & 1;                                                                  \
	}

STAGE(slots_first)
STAGE(slots_second)
STAGE(slots_third)

// The loader puts the second program in slot 0.
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 3);
	__type(key, u32);
	__array(values, int(struct __sk_buff *));
} stages SEC(".maps") = { .values = { [1] = slots_first, [2] = slots_third } };

SEC("tc")
int slots_constant(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &stages, 1);
	return 0;
}

SEC("tc")
int slots_either(struct __sk_buff *skb)
{
	u32 slot = 1;

	barrier_var(slot);
	if (skb->len > 100) {
		slot = 2;
		barrier_var(slot);
	}
	bpf_tail_call(skb, &stages, slot);
	return 0;
}

SEC("tc")
int slots_variable(struct __sk_buff *skb)
{
	bpf_tail_call(skb, &stages, skb->len);
	return 0;
}
