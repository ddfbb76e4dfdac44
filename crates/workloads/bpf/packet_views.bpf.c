// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Packet programs whose verdicts tell whether they see a packet as on a device.
#include "burn.h"

enum { XDP_DROP = 1, XDP_PASS };
enum { TC_ACT_OK = 0, TC_ACT_SHOT = 2 };
enum { FROM_LINK, FROM_NETWORK };
enum { TYPE = 12, PROTOCOL = 23, PROTOCOL_IN_IP = 9, UDP = 17, PACKET_HOST = 0 };

// The start of `struct __sk_buff`.
struct fields {
	u32 len, pkt_type, mark, queue_mapping, protocol, vlan_present;
};

static __always_inline u8 byte_at(void *skb, u32 offset)
{
	u8 byte = 0;

	bpf_skb_load_bytes(skb, offset, &byte, 1);
	return byte;
}

static __always_inline u8 byte_from(void *skb, u32 header, u32 offset)
{
	u8 byte = 0;

	bpf_skb_load_bytes_relative(skb, offset, &byte, 1, header);
	return byte;
}

#define KEEP_IF(name, condition)                                                                   \
	SEC("socket") int name(struct __sk_buff *skb)                                              \
	{                                                                                          \
		return (condition) ? -1 : 0;                                                       \
	}

KEEP_IF(absolute, byte_at(skb, PROTOCOL) == UDP)
KEEP_IF(from_link, byte_from(skb, FROM_LINK, PROTOCOL) == UDP)
KEEP_IF(from_network, byte_from(skb, FROM_NETWORK, PROTOCOL_IN_IP) == UDP)
KEEP_IF(both_ways, byte_at(skb, TYPE) == 8 && byte_from(skb, FROM_NETWORK, PROTOCOL_IN_IP) == UDP)

SEC("tc")
int only_udp(struct __sk_buff *skb)
{
	return byte_at(skb, PROTOCOL) == UDP ? TC_ACT_OK : TC_ACT_SHOT;
}

SEC("tc")
int only_ours(struct __sk_buff *skb)
{
	if (byte_at(skb, TYPE) != 8)
		return TC_ACT_SHOT;
	return ((struct fields *)skb)->pkt_type == PACKET_HOST ? TC_ACT_OK : TC_ACT_SHOT;
}

SEC("tc")
int only_tagged(struct __sk_buff *skb)
{
	return ((struct fields *)skb)->vlan_present ? TC_ACT_OK : TC_ACT_SHOT;
}

SEC("xdp.frags")
int drop_jumbo(void *ctx)
{
	return bpf_xdp_get_buff_len(ctx) > 8000 ? XDP_DROP : XDP_PASS;
}

SEC("xdp")
int to_one(void *ctx)
{
	return bpf_redirect(1, 0);
}

SEC("xdp")
int to_another(void *ctx)
{
	return bpf_redirect(2, 0);
}
