// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "walked.h"

static __noinline int read_protocol(struct xdp_md *context)
{
	u8 *data = (u8 *)(long)context->data, *end = (u8 *)(long)context->data_end;

	if (data + 14 > end)
		return 0;
	return data[23]; // past the check
}

SEC("xdp")
int unchecked_access(struct xdp_md *context)
{
	if (context->ingress_ifindex == 7) {
		STEPS(3); // not on the way
		return 1;
	}
	STEPS(4); // on the way
	return read_protocol(context) & 3;
}

SEC("xdp")
int harmless(struct xdp_md *context)
{
	return 2;
}

SEC("xdp")
int too_large(struct xdp_md *context)
{
	STEPS(5);
#pragma clang loop unroll(disable)
	for (u32 turn = 0; turn < 20000; turn++) {
		STEPS(100);
	}
	return 2;
}

struct iphdr {
	int no_such_field;
} __attribute__((preserve_access_index));

SEC("xdp")
int unknown_field(struct xdp_md *context)
{
	return __builtin_preserve_field_info(((struct iphdr *)0)->no_such_field, BPF_FIELD_BYTE_OFFSET);
}
