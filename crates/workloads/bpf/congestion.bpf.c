// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A TCP congestion control that only spends time on each acknowledgement.
#include "burn.h"

struct tcp_congestion_ops {
	int (*ssthresh)(void *);
	int (*cong_avoid)(void *);
	int (*undo_cwnd)(void *);
	int (*pkts_acked)(void *);
	char name[16];
};

SEC("struct_ops")
int hooked_congestion(void *context)
{
	u64 value = 3;

	BURN(value, 1000); // the work of a hooked program
	return 0;
}

#define FIXED_ANSWER(name)                                                                         \
	SEC("struct_ops") int name(void *context)                                                  \
	{                                                                                          \
		return 10;                                                                         \
	}

FIXED_ANSWER(fixed_threshold)
FIXED_ANSWER(fixed_window)
FIXED_ANSWER(fixed_undo)

SEC(".struct_ops")
struct tcp_congestion_ops operations = {
	.ssthresh = fixed_threshold,
	.cong_avoid = fixed_window,
	.undo_cwnd = fixed_undo,
	.pkts_acked = hooked_congestion,
	.name = "hooked",
};
