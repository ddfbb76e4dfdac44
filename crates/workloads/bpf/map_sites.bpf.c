// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Equal hash maps that are used from different kinds of call site. Hashing the long key is most
// of the cost, so a lookup costs the same in each.
#include "burn.h"

struct key {
	u64 words[32];
};

#define HASH(name)                                                                                 \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_HASH);                                                   \
		__uint(max_entries, 64);                                                           \
		__type(key, struct key);                                                           \
		__type(value, u64);                                                                \
	} name SEC(".maps")

HASH(looked_up_three_times);
HASH(passed_as_an_argument);
HASH(updated_once);
HASH(either_this_one);
HASH(or_that_one);

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 4);
	__type(key, u32);
	__type(value, u64);
} inlined_by_the_verifier SEC(".maps");

static __noinline int look_in_one_map(void *map, struct key *key)
{
	return !!bpf_map_lookup_elem(map, key);
}

static __noinline int look_in_any_map(void *any_map, struct key *key)
{
	return !!bpf_map_lookup_elem(any_map, key);
}

SEC("tc")
int map_sites(struct __sk_buff *skb)
{
	struct key key = { { skb->len } };
	void *hidden = &passed_as_an_argument;
	u64 found = bpf_get_smp_processor_id();
	u32 slot = 0;

	// Keeps the compiler from moving the map into the function.
	barrier_var(hidden);
	found += look_in_one_map(hidden, &key);
	found += look_in_any_map(&either_this_one, &key);
	found += look_in_any_map(&or_that_one, &key);
	for (int i = 0; i < 3; i++)
		found += !!bpf_map_lookup_elem(&looked_up_three_times, &key);
	bpf_map_update_elem(&updated_once, &key, &found, BPF_ANY);
#pragma unroll
	for (int i = 0; i < 32; i++)
		found += !!bpf_map_lookup_elem(&inlined_by_the_verifier, &slot);
	return found & 1;
}
