// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Work for the verifier, whose cost is known by construction.
#pragma once

#include "base.h"

struct xdp_md {
	u32 data, data_end, data_meta, ingress_ifindex;
};

// One line on which a verifier that follows each turn walks `2 * turns + 1` instructions.
#define COUNT_DOWN(turns)                                                                          \
	asm volatile("r5 = %0\n r5 += -1\n if r5 != 0 goto -2" : : "ri"((u64)(turns)) : "r5")

// One line of so many instructions, which every verifier walks.
#define STEPS(count) asm volatile(".rept %0\n r5 = 0\n .endr" : : "i"(count) : "r5")

char LICENSE[] SEC("license") = "Dual BSD/GPL";
