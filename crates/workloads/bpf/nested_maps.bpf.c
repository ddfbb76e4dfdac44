// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Maps inside maps, reached in each way that the verifier treats differently.
#include "burn.h"

struct flows {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 64);
	__type(key, u64);
	__type(value, u64);
} first_flows SEC(".maps"), fallback SEC(".maps");

struct counts {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 4);
	__type(key, u32);
	__type(value, u64);
} first_counts SEC(".maps");

#define OUTER(name, kind, inner)                                                                   \
	struct {                                                                                   \
		__uint(type, kind);                                                                \
		__uint(max_entries, 1);                                                            \
		__type(key, u32);                                                                  \
		__array(values, struct inner);                                                     \
	} name SEC(".maps") = { .values = { &first_##inner } }

OUTER(flows_in_an_array, BPF_MAP_TYPE_ARRAY_OF_MAPS, flows);
OUTER(flows_in_a_hash, BPF_MAP_TYPE_HASH_OF_MAPS, flows);
OUTER(counts_in_a_hash, BPF_MAP_TYPE_HASH_OF_MAPS, counts);

static __noinline void *flows_of(u32 slot)
{
	return bpf_map_lookup_elem(&flows_in_a_hash, &slot);
}

static __noinline long forget(void *map, u64 key)
{
	return bpf_map_delete_elem(map, &key);
}

SEC("tc")
int nested_maps(struct __sk_buff *skb)
{
	u64 key = skb->len, found = 0;
	u32 slot = 0;
	void *volatile spilled = bpf_map_lookup_elem(&flows_in_an_array, &slot);
	void *counts = bpf_map_lookup_elem(&counts_in_a_hash, &slot);
	void *map = flows_of(0);

	if (!map || !counts)
		return 0;
	found += forget(map, key);
	found += !!bpf_map_lookup_elem(map, &key);
	found += !!bpf_map_lookup_elem(counts, &slot);
	map = spilled;
	if (map)
		bpf_map_update_elem(map, &key, &key, BPF_ANY);
	map = bpf_map_lookup_elem(&flows_in_an_array, &slot);
	if (!map)
		map = &fallback;
	found += !!bpf_map_lookup_elem(map, &key);
	return found & 1;
}
