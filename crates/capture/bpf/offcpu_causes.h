// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// On whose behalf a CPU is working when it wakes a thread: the current task's, or an interrupt's.
//
// Hooks on the way into and out of interrupts keep track of that. A packet or a work item carries
// its cause along, to the softirq or the kworker that gets to it later.
#pragma once
#include "offcpu_threads.h"
#include "timeline_ring.h"

#define PF_WQ_WORKER 0x20
#define PF_SIGNALED 0x400
#define CARRIER_BITS 14
// A packet that was dropped leaves its cause behind, where the next at its address could find it.
#define LONGEST_CARRY_NS 2000000000ULL

enum softirq { TIMER_SOFTIRQ = 1, NET_TX, NET_RX, BLOCK, IRQ_POLL, HRTIMER_SOFTIRQ = 8 };

struct cause {
	// When it was handed to a packet.
	u64 time;
	u32 kind;
	// The thread, as the recorder and as the kernel know it.
	u32 tid;
	u32 kernel_tid;
};

// A kind is WAKER_UNKNOWN outside that kind of interrupt.
struct interrupts {
	struct cause soft;
	u32 hard;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct interrupts);
} interrupts SEC(".maps");

struct carrier {
	// The address of a packet or a work item, or the id of a kernel thread.
	u64 key;
	struct cause cause;
};

// Few are under way at once, so a table in which the later of two wins will do, and needs no lock.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << CARRIER_BITS);
	__type(key, u32);
	__type(value, struct carrier);
} carriers SEC(".maps");

static __always_inline struct interrupts *these_interrupts(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&interrupts, &zero);
}

static __always_inline struct carrier *place_of(u64 key)
{
	u32 index = key * 0x9e3779b97f4a7c15 >> (64 - CARRIER_BITS);

	return bpf_map_lookup_elem(&carriers, &index);
}

static __always_inline void hand_to(u64 key, const struct cause *cause)
{
	struct carrier *carrier = place_of(key);

	if (carrier) {
		carrier->cause = *cause;
		carrier->key = key;
	}
}

static __always_inline void take_from(u64 key, struct cause *cause)
{
	struct carrier *carrier = place_of(key);

	if (carrier && carrier->key == key) {
		*cause = carrier->cause;
		carrier->key = 0;
	}
}

static __always_inline u32 current_tid(void)
{
	return bpf_get_current_pid_tgid();
}

static __always_inline u32 current_flags(void)
{
	struct task_struct *task = current_task();

	return has_registers_helper() ? task->flags : BPF_CORE_READ(task, flags);
}

// False if the current task is at its own work.
static __always_inline bool find_outer_cause(struct cause *cause)
{
	struct interrupts *in = these_interrupts();
	struct carrier *carrier;
	u32 tid = current_tid();

	if (in && in->hard) {
		cause->kind = in->hard;
	} else if (in && in->soft.kind) {
		*cause = in->soft;
	} else if (!tid) {
		cause->kind = WAKER_INTERRUPT;
	} else {
		carrier = current_flags() & PF_KTHREAD ? place_of(tid) : 0;
		if (!carrier || carrier->key != tid)
			return false;
		*cause = carrier->cause;
	}
	return true;
}

static __always_inline void find_cause(struct cause *cause)
{
	struct thread *thread;

	if (find_outer_cause(cause))
		return;
	cause->kernel_tid = current_tid();
	thread = listed_at(bpf_get_current_task());
	if (thread) {
		bool exits = (current_flags() & (PF_EXITING | PF_SIGNALED)) == PF_EXITING;

		cause->kind = exits ? WAKER_EXIT : WAKER_THREAD;
		cause->tid = thread->tid;
	} else {
		cause->kind = WAKER_OUTSIDER;
		cause->tid = visible_id((void *)bpf_get_current_task());
	}
}

// For the rest of this interrupt. A kernel thread that does an interrupt's work keeps it longer.
static __always_inline void set_cause(const struct cause *cause)
{
	struct interrupts *in = these_interrupts();

	if (in && in->hard)
		in->hard = cause->kind < WAKER_TIMER ? WAKER_NETWORK : cause->kind;
	else if (in && in->soft.kind)
		in->soft = *cause;
	else if (current_flags() & PF_KTHREAD)
		hand_to(current_tid(), cause);
}

static __always_inline int set_hard(u32 kind)
{
	struct interrupts *in = these_interrupts();

	if (in)
		in->hard = kind;
	return 0;
}

// A real-time kernel also switches tasks within a softirq.
static __always_inline int leave_interrupts(void)
{
	struct interrupts *in = these_interrupts();

	if (in)
		in->hard = in->soft.kind = WAKER_UNKNOWN;
	return 0;
}

// The recorder attaches these: see `offcpu/causes.rs`. The kernel skips a program that would
// interrupt itself, so hooks that can nest have one each.

SEC("raw_tp")
int perfbee_hard_in(void *ctx)
{
	return set_hard(WAKER_INTERRUPT);
}

SEC("raw_tp")
int perfbee_hard_out(void *ctx)
{
	return set_hard(WAKER_UNKNOWN);
}

SEC("raw_tp")
int perfbee_timer_in(void *ctx)
{
	return set_hard(WAKER_TIMER);
}

SEC("raw_tp")
int perfbee_timer_out(void *ctx)
{
	return set_hard(WAKER_UNKNOWN);
}

SEC("raw_tp")
int BPF_PROG(perfbee_soft_in, u32 vector)
{
	struct interrupts *in = these_interrupts();
	struct cause cause = { .kind = WAKER_INTERRUPT };

	if (vector == TIMER_SOFTIRQ || vector == HRTIMER_SOFTIRQ)
		cause.kind = WAKER_TIMER;
	else if (vector == NET_TX || vector == NET_RX)
		cause.kind = WAKER_NETWORK;
	else if (vector == BLOCK || vector == IRQ_POLL)
		cause.kind = WAKER_DISK;
	if (in)
		in->soft = cause;
	return 0;
}

SEC("raw_tp")
int perfbee_soft_out(void *ctx)
{
	return leave_interrupts();
}

SEC("raw_tp")
int perfbee_disk_done(void *ctx)
{
	struct cause cause = { .kind = WAKER_DISK };

	set_cause(&cause);
	return 0;
}

// Loopback and veth queue a packet for the receiving side.
SEC("raw_tp")
int BPF_PROG(perfbee_packet_out, u64 packet)
{
	struct cause cause = {};

	find_cause(&cause);
	// So do the drivers of some slow devices.
	if (cause.kind == WAKER_INTERRUPT)
		return 0;
	cause.time = cause.time ?: bpf_ktime_get_ns();
	hand_to(packet, &cause);
	return 0;
}

SEC("raw_tp")
int BPF_PROG(perfbee_packet_in, u64 packet)
{
	struct cause cause = {};

	take_from(packet, &cause);
	if (!cause.kind || (cause.kernel_tid != current_tid() &&
			    bpf_ktime_get_ns() - cause.time > LONGEST_CARRY_NS))
		cause = (struct cause){ .kind = WAKER_NETWORK };
	set_cause(&cause);
	return 0;
}

// A completion that is too much work for an interrupt goes on in a kworker.
SEC("raw_tp")
int BPF_PROG(perfbee_work_out, u64 cpu, u64 queue, u64 work)
{
	struct cause cause = {};

	if (find_outer_cause(&cause) && (cause.kind == WAKER_DISK || cause.kind == WAKER_NETWORK))
		hand_to(work, &cause);
	return 0;
}

SEC("raw_tp")
int BPF_PROG(perfbee_work_in, u64 work)
{
	struct cause cause = {}, of_last_work;

	take_from(current_tid(), &of_last_work);
	take_from(work, &cause);
	if (cause.kind)
		hand_to(current_tid(), &cause);
	return 0;
}
