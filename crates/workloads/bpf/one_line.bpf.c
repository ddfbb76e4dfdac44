// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A program that spends its time on one line. `bpf_brief` numbers its copies by replacing the
// zeros, in the name and in the line's text.
// variant no_btf: -g0
#include "burn.h"

SEC("tc")
int one_line_0000(struct __sk_buff *skb)
{
	u64 value = skb->len;

	BURN(value, 40); // the work of one_line_0000
	return value & 1;
}
