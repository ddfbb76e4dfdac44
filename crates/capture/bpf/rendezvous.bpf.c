// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The maps that a watcher makes before it looks for others: its token, and a hub in case it is first.
#include "hub.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, u32);
	__type(value, u32);
	__uint(max_entries, 1);
} perfbee_token SEC(".maps");

char LICENSE[] SEC("license") = "Dual BSD/GPL";
