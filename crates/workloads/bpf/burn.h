// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Work whose cost is known by construction.
#pragma once

#include "base.h"

struct __sk_buff {
	u32 len;
};

// One source line that costs `turns` equal turns. Each multiplication waits for the one before,
// so neither alignment nor the code around it changes the cost. It is assembly so that every
// compiler makes the same of it, and always in r0 since older JITs multiply faster there.
#define BURN(value, turns)                                                                         \
	asm volatile("r0 = %0\n r5 = %1\n .rept 32\n r0 *= r0\n .endr\n"                           \
		     "r5 += -1\n if r5 != 0 goto -34\n %0 = r0\n"                                  \
		     : "+r"(value)                                                                 \
		     : "i"(turns)                                                                  \
		     : "r0", "r5")

char LICENSE[] SEC("license") = "Dual BSD/GPL";
