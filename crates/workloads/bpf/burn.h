// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Work whose cost is known by construction.
#pragma once

#include "base.h"

struct __sk_buff {
	u32 len;
};

// One source line that costs `turns` equal turns. Each multiplication waits for the one before,
// so neither alignment nor the code around it changes the cost. It is assembly so that every
// compiler makes the same of it.
#define BURN(value, turns)                                                                         \
	asm volatile("r5 = %1\n .rept 32\n %0 *= %0\n .endr\n r5 += -1\n if r5 != 0 goto -34\n"    \
		     : "+r"(value)                                                                 \
		     : "i"(turns)                                                                  \
		     : "r5")

char LICENSE[] SEC("license") = "Dual BSD/GPL";
