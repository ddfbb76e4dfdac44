// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A sched_ext scheduler that keeps the default policy, and spends time whenever a task starts to run.
#include "burn.h"

struct sched_ext_ops {
	int (*running)(void *);
	char name[128];
};

SEC("struct_ops")
int hooked_scheduler(void *context)
{
	u64 value = 3;

	BURN(value, 1000); // the work of a hooked program
	return 0;
}

SEC(".struct_ops.link")
struct sched_ext_ops operations = { .running = hooked_scheduler, .name = "hooked" };
