// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// variant three_loops_stripped: -g0
#include "walked.h"

const volatile bool takes_detour = false;

SEC("xdp")
int three_loops_in_a_row(struct xdp_md *context)
{
	COUNT_DOWN(600);
	COUNT_DOWN(200);
	COUNT_DOWN(400);
	if (takes_detour)
		STEPS(7);
	return 2;
}
