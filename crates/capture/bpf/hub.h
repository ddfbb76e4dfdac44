// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the processes that share counters agree on. They may be different builds of perfbee, so any
// change to this file or to what shared.bpf.c does needs a new version in the map's name.
#pragma once

#include "base.h"

#define MAX_WATCHERS 64
#define HUB_EVENTS 32
#define SEEDS_AT_ONCE 64

// Each field is a u64, which processes read and write atomically. A "mask" has a bit a watcher.
struct hub {
	// The token of the watcher that may change the hub, or 0. A token is the id of a map that
	// only its watcher holds, so it tells whether that watcher lives, in any pid namespace.
	u64 lock;
	// The token in each slot, or 0.
	u64 watchers[MAX_WATCHERS];
	// The ids by which a newcomer opens the hub's maps, programs and links.
	u64 objects[24];
	u64 reads_times;

	// What each event is, and the mask of those who count it.
	u64 event_keys[HUB_EVENTS * 8];
	u64 event_users[HUB_EVENTS];
	// A bit for each event that ticks once a context switch.
	u64 switch_events;

	// Masks of who counts tasks, follows their forks, counts cgroups, and splits those by CPU.
	u64 count_tasks;
	u64 follow_forks;
	u64 count_cgroups;
	u64 split_cgroups;
	// The mask of who counts a user, and that user for each slot.
	u64 count_users;
	u64 users[MAX_WATCHERS];

	// What the seeding iterator is to mark.
	u64 seed_mask;
	u64 seed_processes;
	u64 seed_until_exec;
	u64 seed_ids[SEEDS_AT_ONCE];

	// These only grow.
	u64 cgroups_born;
	u64 hotplug_steps;
	u64 cpus_revived;
	u64 switches_missed;
	u64 tasks_lost;
	u64 cgroups_lost;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, u32);
	__type(value, struct hub);
	__uint(max_entries, 1);
} perfbee_hub_v2 SEC(".maps");
