// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Splits one counter a CPU between all who watch it. These programs follow tasks, cgroups and CPUs,
// and take the watchers' commands.
#include "shared_settle.h"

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
	struct hub *hub = first(&perfbee_hub_v2);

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
	struct hub *hub = first(&perfbee_hub_v2);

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
	struct hub *hub = first(&perfbee_hub_v2);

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
	struct hub *hub = first(&perfbee_hub_v2);

	if (!hub || task != bpf_get_current_task())
		return 0;
	if (watchers && watchers->until_exec)
		watchers->until_exec = 0;
	else if (!hub->count_users)
		return 0;
	// A task that has taken another user's id is seen here at the latest.
	look_again(hub, false);
	return 0;
}

static __always_inline int on_exit(u64 task)
{
	struct hub *hub = first(&perfbee_hub_v2);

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
	struct hub *hub = first(&perfbee_hub_v2);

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
	struct hub *hub = first(&perfbee_hub_v2);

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
	struct hub *hub = first(&perfbee_hub_v2);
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
	struct hub *hub = first(&perfbee_hub_v2);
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
	struct hub *hub = first(&perfbee_hub_v2);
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
