// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// One line, inlined through two callers that spend three to one in it, and through a third that
// the verifier removes. It shares the object with a program in another section.
// variant inlined_edited: -DEDITED
// variant inlined_dwarf4: -gdwarf-4
#include "burn.h"

const volatile bool never = false;

static __always_inline u64 shared_by_all_callers(u64 value, const int turns)
{
	BURN(value, turns);
	return value;
}

static __always_inline u64 dead_caller(u64 value)
{
	return shared_by_all_callers(value + 1, 1000) ^ 1;
}

static __always_inline u64 heavy_caller(u64 value)
{
	return shared_by_all_callers(value + 2, 75) ^ 2;
}

static __always_inline u64 light_caller(u64 value)
{
	return shared_by_all_callers(value + 3, 25) ^ 4;
}

static __noinline u64 real_sub_function(u64 value)
{
	return light_caller(value);
}

SEC("tc")
int inlines_everything(struct __sk_buff *skb)
{
	u64 value = skb->len;

	if (never)
		value = dead_caller(value);
#ifndef EDITED
	value = heavy_caller(value);
#else
	value = heavy_caller(value * 3);
#endif
	return real_sub_function(value) & 1;
}

SEC("xdp")
int in_another_section(void *context)
{
	return dead_caller(bpf_get_prandom_u32()) & 1;
}
