// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Several hundred KB of machine code, with a quarter of the time on its last line.
#include "burn.h"

SEC("tc")
int huge_program(struct __sk_buff *skb)
{
	u64 value = skb->len;

	asm volatile(".rept 75000\n %0 *= %0\n .endr" : "+r"(value)); // the long line
	asm volatile(".rept 25000\n %0 *= %0\n .endr" : "+r"(value)); // the last line
	return value & 1;
}
