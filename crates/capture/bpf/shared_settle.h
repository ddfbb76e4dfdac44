// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Each CPU remembers who is being counted. When that changes it "settles": it reads the counters
// and credits the difference to the old owners.
#pragma once

#include "counters.h"
#include "hub.h"
#include "kernel_types.h"

_Static_assert(HUB_EVENTS == MAX_EVENTS, "the hub describes every counter");

#define MAX_DEPTH 32
#define ALL_CPUS 0xffffffffu
// The row after the watchers' own is credited with everything.
#define MACHINE_ROW MAX_WATCHERS
// A clock that is never settled. When it stands still, its CPU has been offline.
#define PULSE_EVENT (MAX_EVENTS - 1)

// The key is the task's address, which unlike its id is the same in every namespace and over exec.
struct task_watchers {
	u64 mask;
	// The part of `mask` that does not count until the task calls exec.
	u64 until_exec;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, u64);
	__type(value, struct task_watchers);
	__uint(max_entries, 65536);
} perfbee_tasks SEC(".maps");

struct counts {
	struct count of[MAX_EVENTS];
};

// These only grow, so each watcher subtracts what it last saw.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, u32);
	__type(value, struct counts);
	__uint(max_entries, MAX_WATCHERS + 1);
} perfbee_rows SEC(".maps");

struct cgroup_key {
	u64 id;
	// ALL_CPUS in a cgroup's main entry. The others exist only if a watcher splits by CPU.
	u64 cpu;
};

struct cgroup_entry {
	u64 mask;
	// Set if the cgroup was made while we watched. It may be gone before anyone can look it up.
	u64 parent;
	u8 name[256];
	struct counts counts;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, struct cgroup_key);
	__type(value, struct cgroup_entry);
	__uint(max_entries, 8192);
} perfbee_cgroups SEC(".maps");

// Asks any watcher to make every CPU settle, and to look for CPUs that have returned.
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 65536);
} perfbee_bell SEC(".maps");

struct cpu_state {
	// Set while a program changes the rest, since a command may interrupt it.
	u64 busy;
	u64 switches;
	// The task whose owners these are. If another is running, the kernel has not shown a switch.
	u64 task;
	// A bit for each event whose `last` is valid.
	u64 counting;
	// The owners: a mask of watchers, and the watched cgroups from the innermost outwards.
	u64 mask;
	u64 chain[MAX_DEPTH];
	// The cgroup that `chain` was made for.
	u64 leaf;
	struct counts last;
	struct counts delta;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, u32);
	__type(value, struct cpu_state);
	__uint(max_entries, 1);
} perfbee_cpus SEC(".maps");

// Too large for the stack.
static const struct cgroup_entry empty_entry;

// Recent kernels may preempt a tracepoint's program, and the switch would find the CPU busy.
const volatile bool stops_preemption;
extern void bpf_preempt_disable(void) __ksym __weak;
extern void bpf_preempt_enable(void) __ksym __weak;

static __always_inline void *first(void *map)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(map, &zero);
}

static __always_inline struct cgroup_entry *find_cgroup(u64 id, u64 cpu)
{
	struct cgroup_key key = { id, cpu };

	return bpf_map_lookup_elem(&perfbee_cgroups, &key);
}

static __always_inline struct cgroup_entry *make_cgroup(struct hub *hub, u64 id, u64 cpu)
{
	struct cgroup_key key = { id, cpu };
	struct cgroup_entry *entry = find_cgroup(id, cpu);

	if (entry)
		return entry;
	bpf_map_update_elem(&perfbee_cgroups, &key, &empty_entry, BPF_NOEXIST);
	entry = find_cgroup(id, cpu);
	if (!entry)
		__sync_fetch_and_add(&hub->cgroups_lost, 1);
	return entry;
}

static __always_inline u64 cgroup_id(struct cgroup *cgroup)
{
	return BPF_CORE_READ(cgroup, kn, id);
}

static __always_inline struct cgroup *parent_of(struct cgroup *cgroup)
{
	// A cgroup begins with its `self`.
	return (void *)BPF_CORE_READ(cgroup, self.parent);
}

// The functions that loop are global, so that the verifier walks each once and not once a turn of
// its caller's loop.

__noinline int read_event(u32 event)
{
	struct cpu_state *cpu = first(&perfbee_cpus);
	struct hub *hub = first(&perfbee_hub_v2);
	struct count now, *last, *delta;

	if (!cpu || !hub)
		return -1;
	event %= MAX_EVENTS;
	last = &cpu->last.of[event];
	delta = &cpu->delta.of[event];
	if (!read_counter(bpf_get_smp_processor_id(), event, &now)) {
		cpu->counting &= ~(1ull << event);
		return -1;
	}
	// The kernel's counter ticks after the tracepoint, which would charge the incoming task.
	if (hub->switch_events >> event & 1)
		now.value = cpu->switches;
	delta->value = now.value - last->value;
	delta->enabled = now.enabled - last->enabled;
	delta->waited = now.waited - last->waited;
	*last = now;
	return 0;
}

static __always_inline void credit(struct counts *to, struct cpu_state *cpu, bool atomically)
{
	u64 events = cpu->counting;

	for (u32 event = 0; event < MAX_EVENTS && events; event++, events >>= 1) {
		struct count *sum = &to->of[event], *delta = &cpu->delta.of[event];

		if (!(events & 1))
			continue;
		if (atomically) {
			__sync_fetch_and_add(&sum->value, delta->value);
			__sync_fetch_and_add(&sum->enabled, delta->enabled);
			__sync_fetch_and_add(&sum->waited, delta->waited);
		} else {
			sum->value += delta->value;
			sum->enabled += delta->enabled;
			sum->waited += delta->waited;
		}
	}
}

__noinline int credit_row(u32 row)
{
	struct counts *counts = bpf_map_lookup_elem(&perfbee_rows, &row);
	struct cpu_state *cpu = first(&perfbee_cpus);

	if (counts && cpu)
		credit(counts, cpu, false);
	return 0;
}

__noinline int credit_cgroup(u64 id)
{
	struct cgroup_entry *entry = find_cgroup(id, ALL_CPUS);
	struct cpu_state *cpu = first(&perfbee_cpus);
	struct hub *hub = first(&perfbee_hub_v2);

	if (!entry || !cpu || !hub)
		return 0;
	credit(&entry->counts, cpu, true);
	if (entry->mask & hub->split_cgroups) {
		entry = make_cgroup(hub, id, bpf_get_smp_processor_id());
		if (entry)
			credit(&entry->counts, cpu, false);
	}
	return 0;
}

__noinline int settle(void)
{
	struct cpu_state *cpu = first(&perfbee_cpus);
	u64 bits;

	if (!cpu)
		return 0;
	bits = cpu->counting;
	for (u32 event = 0; event < MAX_EVENTS && bits; event++, bits >>= 1)
		if (bits & 1)
			read_event(event);
	credit_row(MACHINE_ROW);
	bits = cpu->mask;
	for (u32 row = 0; row < MAX_WATCHERS && bits; row++, bits >>= 1)
		if (bits & 1)
			credit_row(row);
	for (u32 link = 0; link < MAX_DEPTH && cpu->chain[link]; link++)
		credit_cgroup(cpu->chain[link]);
	return 0;
}

// Whether the innermost watched cgroup around this one is another than the CPU's.
__noinline int chain_differs(u64 address)
{
	struct cpu_state *cpu = first(&perfbee_cpus);
	struct cgroup *cgroup = (void *)address;

	if (!cpu)
		return 0;
	for (u32 level = 0; level < MAX_DEPTH && cgroup; level++, cgroup = parent_of(cgroup)) {
		u64 id = cgroup_id(cgroup);

		if (id == cpu->chain[0])
			return 0;
		if (find_cgroup(id, ALL_CPUS))
			return 1;
	}
	return cgroup || cpu->chain[0];
}

// Returns the chain's new length.
__noinline int extend_chain(u32 length, u64 id)
{
	struct cpu_state *cpu = first(&perfbee_cpus);

	if (!cpu || !find_cgroup(id, ALL_CPUS))
		return length;
	cpu->chain[length % MAX_DEPTH] = id;
	return length + 1;
}

__noinline int make_chain(u64 address)
{
	struct cpu_state *cpu = first(&perfbee_cpus);
	struct hub *hub = first(&perfbee_hub_v2);
	struct cgroup *cgroup = (void *)address;
	u32 length = 0;

	if (!cpu || !hub)
		return 0;
	for (u32 level = 0; level < MAX_DEPTH - 1 && cgroup; level++, cgroup = parent_of(cgroup))
		length = extend_chain(length, cgroup_id(cgroup));
	cpu->chain[length % MAX_DEPTH] = 0;
	if (cgroup)
		__sync_fetch_and_add(&hub->cgroups_lost, 1);
	return 0;
}

// Global, so that the verifier checks it once.
__noinline int watches_user(u32 slot, u32 user)
{
	struct hub *hub = first(&perfbee_hub_v2);

	return hub && hub->users[slot % MAX_WATCHERS] == user;
}

static __always_inline u64 watchers_of_user(struct hub *hub, u32 user)
{
	u64 watchers = hub->count_users, mask = 0;

	// No branch on the answer, each of which would double the verifier's work.
	for (u32 slot = 0; slot < MAX_WATCHERS && watchers >> slot; slot++)
		mask |= (u64)(watches_user(slot, user) & 1) << slot;
	return mask & watchers;
}

// Makes the watchers and cgroups of `task` the CPU's owners, settling if they are new.
static __always_inline void hand_over(struct cpu_state *cpu, struct hub *hub, u64 task, bool force)
{
	struct cgroup *cgroup = NULL;
	u64 mask = 0, leaf = 0;
	bool moved = force;

	if (hub->count_tasks) {
		struct task_watchers *watchers = bpf_map_lookup_elem(&perfbee_tasks, &task);

		if (watchers)
			mask = watchers->mask & ~watchers->until_exec & hub->count_tasks;
	}
	if (hub->count_users)
		mask |= watchers_of_user(hub, user_of((void *)task));
	if (hub->count_cgroups) {
		cgroup = BPF_CORE_READ((struct task_struct *)task, cgroups, dfl_cgrp);
		leaf = cgroup_id(cgroup);
	}
	if (leaf != cpu->leaf && chain_differs((u64)cgroup))
		moved = true;
	if (moved || mask != cpu->mask)
		settle();
	if (moved)
		make_chain((u64)cgroup);
	cpu->task = task;
	cpu->mask = mask;
	cpu->leaf = leaf;
}

// For a program that runs in the task whose owners may have changed.
static __always_inline void look_again(struct hub *hub, bool force)
{
	struct cpu_state *cpu = first(&perfbee_cpus);

	if (!cpu)
		return;
	if (stops_preemption)
		bpf_preempt_disable();
	*(volatile u64 *)&cpu->busy = 1;
	hand_over(cpu, hub, bpf_get_current_task(), force);
	*(volatile u64 *)&cpu->busy = 0;
	if (stops_preemption)
		bpf_preempt_enable();
}
