// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Counts, with interrupts off, how often the task that ran `choose` leaves its CPU.
#include "base.h"

struct {
	u64 switches;
	u64 task;
} state;

SEC("raw_tp")
int choose(void *context)
{
	state.task = bpf_get_current_task();
	return 0;
}

SEC("raw_tp/sched_switch")
int on_switch(void *context)
{
	if (bpf_get_current_task() == state.task)
		__sync_fetch_and_add(&state.switches, 1);
	return 0;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
