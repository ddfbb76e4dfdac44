// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Splits one counter a CPU between all who watch it. Each CPU remembers who is being counted. When
// that changes it "settles": it reads the counters and credits the difference to the old owners.
#include "counters.h"
#include "hub.h"

_Static_assert(HUB_EVENTS == MAX_EVENTS, "the hub describes every counter");

#define MAX_DEPTH 32
#define ALL_CPUS 0xffffffffu
#define PF_EXITING 4
// The row after the watchers' own is credited with everything.
#define MACHINE_ROW MAX_WATCHERS
// A clock that is never settled. When it stands still, its CPU has been offline.
#define PULSE_EVENT (MAX_EVENTS - 1)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct upid {
	int nr;
};
struct pid {
	unsigned int level;
	struct upid numbers[1];
};
struct kernfs_node {
	const char *name;
	u64 id;
};
struct cgroup_subsys_state {
	struct cgroup_subsys_state *parent;
};
struct cgroup_root {
	int hierarchy_id;
};
struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
	struct cgroup_root *root;
};
struct css_set {
	struct cgroup *dfl_cgrp;
};
struct task_struct {
	unsigned int flags;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct css_set *cgroups;
};
struct seq_file;
struct bpf_iter_meta {
	struct seq_file *seq;
};
struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};
#pragma clang attribute pop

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
	struct hub *hub = first(&perfbee_hub_v1);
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
	struct hub *hub = first(&perfbee_hub_v1);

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
	struct hub *hub = first(&perfbee_hub_v1);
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

static __always_inline void mark(struct hub *hub, u64 task, u64 mask, u64 until_exec)
{
	struct task_watchers watchers = { mask, until_exec };

	if (bpf_map_update_elem(&perfbee_tasks, &task, &watchers, BPF_ANY))
		__sync_fetch_and_add(&hub->tasks_lost, 1);
}

SEC("raw_tp/sched_switch")
int BPF_PROG(perfbee_switch, bool preempted, u64 previous, u64 next)
{
	struct cpu_state *cpu = first(&perfbee_cpus);
	struct hub *hub = first(&perfbee_hub_v1);

	if (!cpu || !hub)
		return 0;
	cpu->switches++;
	if (cpu->busy || (cpu->task && cpu->task != previous))
		__sync_fetch_and_add(&hub->switches_missed, 1);
	if (!cpu->busy)
		hand_over(cpu, hub, next, false);
	return 0;
}

// Some kernels do not show every switch to tracing. This runs in the task that has come in.
SEC("raw_tp/sched_exit_tp")
int BPF_PROG(perfbee_resume)
{
	struct cpu_state *cpu = first(&perfbee_cpus);
	struct hub *hub = first(&perfbee_hub_v1);

	if (!cpu || !hub || cpu->busy || cpu->task == bpf_get_current_task())
		return 0;
	// The old owners are right only if there was no task in between.
	if (cpu->mask)
		__sync_fetch_and_add(&hub->switches_missed, 1);
	cpu->switches++;
	look_again(hub, false);
	return 0;
}

// This runs in the parent, before the child's first instruction. Unlike the fork tracepoints it
// cannot be preempted, during which the kernel would skip this program for other tasks of the CPU.
SEC("raw_tp/sched_wakeup_new")
int BPF_PROG(perfbee_fork, u64 child)
{
	u64 parent = bpf_get_current_task(), mask = 0;
	struct task_watchers *watchers = bpf_map_lookup_elem(&perfbee_tasks, &parent);
	struct hub *hub = first(&perfbee_hub_v1);

	if (!hub)
		return 0;
	if (watchers)
		mask = watchers->mask & hub->follow_forks;
	if (mask)
		mark(hub, child, mask, 0);
	else
		// An earlier task at this address may have been seeded while it exited.
		bpf_map_delete_elem(&perfbee_tasks, &child);
	return 0;
}

static __always_inline int on_exec(u64 task)
{
	struct task_watchers *watchers = bpf_map_lookup_elem(&perfbee_tasks, &task);
	struct hub *hub = first(&perfbee_hub_v1);

	if (hub && watchers && watchers->until_exec && task == bpf_get_current_task()) {
		watchers->until_exec = 0;
		look_again(hub, false);
	}
	return 0;
}

static __always_inline int on_exit(u64 task)
{
	struct hub *hub = first(&perfbee_hub_v1);

	if (hub && !bpf_map_delete_elem(&perfbee_tasks, &task))
		look_again(hub, false);
	return 0;
}

// exec renames the task right after it enables perf's own counters.
SEC("raw_tp/task_rename")
int BPF_PROG(perfbee_exec, u64 task)
{
	return on_exec(task);
}

SEC("raw_tp/sched_process_exit")
int BPF_PROG(perfbee_exit, u64 task)
{
	return on_exit(task);
}

// These two stand in when the kernel skips the two above, as another task was preempted in them.
SEC("raw_tp/sched_process_exec")
int BPF_PROG(perfbee_exec2, u64 task)
{
	return on_exec(task);
}

SEC("raw_tp/sched_process_exit")
int BPF_PROG(perfbee_exit2, u64 task)
{
	return on_exit(task);
}

static __always_inline void ring_bell(void)
{
	u64 nothing = 0;

	bpf_ringbuf_output(&perfbee_bell, &nothing, sizeof(nothing), BPF_RB_FORCE_WAKEUP);
}

SEC("raw_tp/cgroup_attach_task")
int BPF_PROG(perfbee_move, struct cgroup *to)
{
	struct hub *hub = first(&perfbee_hub_v1);

	if (!hub || !hub->count_cgroups || BPF_CORE_READ(to, root, hierarchy_id))
		return 0;
	look_again(hub, false);
	// What moved may be running on another CPU, which only a command from user space can reach.
	ring_bell();
	return 0;
}

// A CPU takes its own steps on and off line. Once it is off, no command can make it settle.
SEC("raw_tp/cpuhp_enter")
int BPF_PROG(perfbee_hotplug, u32 cpu, int target, int step)
{
	struct hub *hub = first(&perfbee_hub_v1);

	if (!hub)
		return 0;
	look_again(hub, true);
	__sync_fetch_and_add(&hub->hotplug_steps, 1);
	if (target >= step)
		ring_bell();
	return 0;
}

// A new cgroup counts for every watcher of cgroups, until each has seen its name.
SEC("raw_tp/cgroup_mkdir")
int BPF_PROG(perfbee_mkdir, struct cgroup *cgroup)
{
	struct hub *hub = first(&perfbee_hub_v1);
	struct cgroup_entry *entry;

	if (!hub || !hub->count_cgroups || BPF_CORE_READ(cgroup, root, hierarchy_id))
		return 0;
	entry = make_cgroup(hub, cgroup_id(cgroup), ALL_CPUS);
	if (!entry)
		return 0;
	bpf_probe_read_kernel_str(entry->name, sizeof(entry->name), BPF_CORE_READ(cgroup, kn, name));
	entry->parent = cgroup_id(parent_of(cgroup));
	__sync_fetch_and_add(&entry->mask, hub->count_cgroups);
	__sync_fetch_and_add(&hub->cgroups_born, 1);
	return 0;
}

static __always_inline u32 id_at_level(struct pid *pid, u32 level)
{
	struct upid *upid = (void *)pid + bpf_core_field_offset(struct pid, numbers) +
			    level * bpf_core_type_size(struct upid);

	return BPF_CORE_READ(upid, nr);
}

// Marks tasks that exist already, and writes a byte for each. It visits only tasks of the reader's
// pid namespace, so their ids at its level are the ones it knows.
SEC("iter/task")
int perfbee_seed(struct bpf_iter__task *ctx)
{
	struct task_struct *reader = (void *)bpf_get_current_task(), *task = ctx->task;
	struct hub *hub = first(&perfbee_hub_v1);
	struct task_watchers *watchers;
	u64 address = 0, id;
	struct pid *pid;
	u32 seed;

	if (!hub || !task || task->flags & PF_EXITING)
		return 0;
	pid = hub->seed_processes ? BPF_CORE_READ(task, group_leader, thread_pid) :
				    BPF_CORE_READ(task, thread_pid);
	id = id_at_level(pid, BPF_CORE_READ(reader, thread_pid, level));
	for (seed = 0; seed < SEEDS_AT_ONCE && hub->seed_ids[seed] != id; seed++)
		;
	if (!id || seed == SEEDS_AT_ONCE)
		return 0;
	// Turns the verifier's pointer into a number.
	bpf_probe_read_kernel(&address, sizeof(address), &task);
	watchers = bpf_map_lookup_elem(&perfbee_tasks, &address);
	if (!watchers) {
		mark(hub, address, hub->seed_mask, hub->seed_until_exec);
	} else if (watchers->mask & hub->seed_mask) {
		return 0;
	} else {
		watchers->until_exec |= hub->seed_until_exec;
		__sync_fetch_and_add(&watchers->mask, hub->seed_mask);
	}
	bpf_seq_write(ctx->meta->seq, &seed, 1);
	return 0;
}

enum command {
	// These run on the CPU that they concern.
	COMMAND_SETTLE,
	COMMAND_STOP,
	COMMAND_START,
	COMMAND_PULSE,
	// These need the hub's lock, so nobody else changes a mask meanwhile.
	COMMAND_CLAIM_CGROUP,
	COMMAND_RELEASE_CGROUP,
	COMMAND_RELEASE_TASK,
};

// Any other answer is below 1 << 31. SETTLE answers with the events that its CPU counts.
enum answer { ANSWER_BUSY = 0x80000000, ANSWER_FAILED };

// Puts both enums into the skeleton.
const volatile enum command any_command;
const volatile enum answer any_answer;

static __always_inline u32 on_cpu(struct cpu_state *cpu, struct hub *hub, u64 command, u64 subject)
{
	struct count pulse;

	switch (command) {
	case COMMAND_PULSE:
		if (!read_counter(bpf_get_smp_processor_id(), PULSE_EVENT, &pulse))
			return ANSWER_FAILED;
		return pulse.value % ANSWER_BUSY;
	case COMMAND_START:
		if (read_event(subject))
			return ANSWER_FAILED;
		cpu->counting |= 1ull << subject % MAX_EVENTS;
		return 0;
	default:
		hand_over(cpu, hub, bpf_get_current_task(), true);
		if (command == COMMAND_STOP)
			cpu->counting &= ~subject;
		return cpu->counting;
	}
}

// Returns the watchers that are left.
static __always_inline u64 release(u64 *mask, u64 leaving)
{
	__sync_fetch_and_add(mask, -(*mask & leaving));
	return *(volatile u64 *)mask;
}

// User space runs this one. It is attached nowhere.
SEC("raw_tp")
int BPF_PROG(perfbee_command, u64 command, u64 subject, u64 mask)
{
	struct cpu_state *cpu = first(&perfbee_cpus);
	struct hub *hub = first(&perfbee_hub_v1);
	struct task_watchers *watchers;
	struct cgroup_entry *entry;
	u32 answer;

	if (!cpu || !hub)
		return ANSWER_FAILED;
	switch (command) {
	case COMMAND_CLAIM_CGROUP:
		entry = make_cgroup(hub, subject, ALL_CPUS);
		if (!entry)
			return ANSWER_FAILED;
		__sync_fetch_and_add(&entry->mask, mask & ~entry->mask);
		return 0;
	case COMMAND_RELEASE_CGROUP:
		entry = find_cgroup(subject, ALL_CPUS);
		// An entry without watchers is one that perfbee_mkdir is still filling in.
		return !entry || !entry->mask || release(&entry->mask, mask);
	case COMMAND_RELEASE_TASK:
		watchers = bpf_map_lookup_elem(&perfbee_tasks, &subject);
		if (!watchers)
			return 0;
		if (watchers->until_exec & mask)
			watchers->until_exec &= ~mask;
		if (!release(&watchers->mask, mask))
			bpf_map_delete_elem(&perfbee_tasks, &subject);
		return 0;
	}
	if (cpu->busy)
		return ANSWER_BUSY;
	*(volatile u64 *)&cpu->busy = 1;
	answer = on_cpu(cpu, hub, command, subject);
	*(volatile u64 *)&cpu->busy = 0;
	return answer;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
