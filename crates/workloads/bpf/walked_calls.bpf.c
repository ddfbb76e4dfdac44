// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Functions whose paths the verifier takes up long after it has left them.
#include "walked.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} values SEC(".maps");

// A null pointer costs 100 instructions, on a path that is queued if the pointer can be either.
static __noinline int check(u64 *value)
{
	asm volatile("if %0 == 0 goto +1\n goto +100\n .rept 100\n r5 = 0\n .endr" : : "r"(value) : "r5");
	return value != 0;
}

static __noinline int with_unknown(void)
{
	u32 key = 0;

	return check(bpf_map_lookup_elem(&values, &key)) + 1;
}

// Its call passes the same branch later, and does not fork there.
static __noinline int with_known(u64 *value)
{
	return check(value) + 2;
}

static __always_inline void inlined_steps(void)
{
	STEPS(30);
}

__noinline int verified_alone(int value)
{
	STEPS(50);
	return value & 1;
}

SEC("xdp")
int calls(struct xdp_md *context)
{
	u32 key = 0;
	u64 *value = bpf_map_lookup_elem(&values, &key);

	if (!value)
		return 0;
	inlined_steps();
	return verified_alone(with_unknown() + with_known(value));
}

static long turn(u32 index, void *unused)
{
	STEPS(40);
	return 1;
}

// Since Linux 5.17.
SEC("xdp")
int calls_back(struct xdp_md *context)
{
	bpf_loop(context->ingress_ifindex, turn, 0, 0);
	return 2;
}
