// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The maps that the recorder makes once, and lends to each object that copies stacks.
#pragma once
#include "types.h"

#define TOLD_SLOTS 65535
#define TEXTS_BYTES (1 << 20)

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 8192);
	__type(key, struct program_key);
	__type(value, struct interpreter);
} interpreters SEC(".maps");

// The keys of what the recorder has been told, each in the slot of its remainder. After them comes
// a salt for all keys, which the recorder changes to be told everything anew.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, TOLD_SLOTS + 1);
	__type(key, u32);
	__type(value, u64);
} told SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, TEXTS_BYTES);
} texts SEC(".maps");
