// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Packet programs whose verdicts and costs depend on the packet and on those before it.
// variant packet_paths_edited: -DEDITED
// variant packet_paths_slower: -DBRIEF_TURNS=23
// variant packet_paths_xdp: -DFOR_BPFTOOL
#include "burn.h"

enum { XDP_ABORTED, XDP_DROP, XDP_PASS, XDP_TX };
enum { TC_ACT_OK = 0, TC_ACT_SHOT = 2 };
enum { TYPE = 12, TIME_TO_LIVE = 22, PROTOCOL = 23, PORT = 37, HEADERS = 42 };

struct xdp_md {
	u32 data;
	u32 data_end;
};

#define PACKET(ctx)                                                                                \
	({                                                                                         \
		u8 *start = (u8 *)(long)ctx->data;                                                 \
		if (start + HEADERS > (u8 *)(long)ctx->data_end)                                   \
			return XDP_ABORTED;                                                        \
		start;                                                                             \
	})

#define MAP(name, kind, key_type, value_type)                                                      \
	struct {                                                                                   \
		__uint(type, kind);                                                                \
		__uint(max_entries, 256);                                                          \
		__type(key, key_type);                                                             \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

enum action { IGNORE, BOUNCE = XDP_TX };

struct rule {
	u8 is_on : 1;
	u8 level : 3;
	enum action action;
	union {
		u16 limit;
	};
	union {
		char label[6];
	};
};

MAP(flows, BPF_MAP_TYPE_HASH, u8, u64);
MAP(recent_flows, BPF_MAP_TYPE_LRU_HASH, u16, u64);
MAP(seen_by_port, BPF_MAP_TYPE_PERCPU_ARRAY, u32, u32);
MAP(rules_by_destination_port, BPF_MAP_TYPE_HASH, u16, struct rule);

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 8);
	__uint(key_size, 4);
	__uint(value_size, 1);
#ifndef FOR_BPFTOOL
	__uint(pinning, LIBBPF_PIN_BY_NAME);
#endif
} untyped SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
} events SEC(".maps");

const volatile struct {
	s32 unused;
	u8 ports[2];
} blocked;
const volatile u8 allowed = 3;
const int built_in = 1;
u64 passed;

SEC("xdp")
int steady(struct xdp_md *ctx)
{
	u8 *packet = PACKET(ctx);
	u64 value = packet[PORT];

	BURN(value, 100); // always
#ifdef EDITED
	BURN(value, 99); // added
	if (packet[PORT] == 2)
		return XDP_DROP;
	if (packet[PORT] == 4)
		packet[TIME_TO_LIVE] -= built_in;
#endif
	return XDP_PASS;
}

#ifndef BRIEF_TURNS
#define BRIEF_TURNS 20
#endif

SEC("xdp")
int brief(struct xdp_md *ctx)
{
	u64 value = PACKET(ctx)[PORT];

	BURN(value, BRIEF_TURNS);
	return XDP_PASS;
}

// Only a packet that still has its tag costs anything.
SEC("xdp")
int strip_tag(struct xdp_md *ctx)
{
	u8 *packet = PACKET(ctx);
	u64 value = packet[PORT];

	if (packet[TYPE] != 0x81)
		return XDP_PASS;
	BURN(value, 100);
	bpf_xdp_adjust_head(ctx, 4);
	return XDP_TX;
}

// Only a flow's first packet costs anything.
SEC("xdp")
int track_flows(struct xdp_md *ctx)
{
	u8 port = PACKET(ctx)[PORT];
	u64 value = port;

	if (bpf_map_lookup_elem(&flows, &port))
		return XDP_PASS;
	BURN(value, 100); // new flow
	bpf_map_update_elem(&flows, &port, &value, BPF_ANY);
	return XDP_TX;
}

SEC("xdp")
int track_recent(struct xdp_md *ctx)
{
	u16 port = *(u16 *)(PACKET(ctx) + PORT - 1);
	u64 value = 0;

	return bpf_map_update_elem(&recent_flows, &port, &value, BPF_NOEXIST) ? XDP_PASS : XDP_TX;
}

// Passes the first packet of each port, up to `allowed` in all.
SEC("xdp_of_an_older_loader")
int ration(struct xdp_md *ctx)
{
	u32 port = PACKET(ctx)[PORT];
	u32 *seen = bpf_map_lookup_elem(&seen_by_port, &port);

	if (port == blocked.ports[1] || !seen || (*seen)++ || passed >= allowed)
		return XDP_DROP;
	passed++;
	return XDP_PASS;
}

SEC("xdp")
int follow_rules(struct xdp_md *ctx)
{
	u32 port = PACKET(ctx)[PORT];
	struct rule *rule = bpf_map_lookup_elem(&rules_by_destination_port, &port);
	u8 *verdict = bpf_map_lookup_elem(&untyped, &port);

	if (rule && rule->is_on && rule->level == 5 && rule->limit == 700 && rule->label[1] == 'n')
		return rule->action;
	return verdict ? *verdict : XDP_PASS;
}

SEC("xdp")
int report_each(struct xdp_md *ctx)
{
	void *event = bpf_ringbuf_reserve(&events, 4000, 0);

	if (!event)
		return XDP_DROP;
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
	return XDP_PASS;
}

SEC("xdp")
int by_chance(struct xdp_md *ctx)
{
	u8 key = bpf_get_prandom_u32();
	u64 value = 0;

	bpf_map_update_elem(&flows, &key, &value, BPF_ANY);
	return key & 1 ? XDP_DROP : XDP_PASS;
}

// bpftool loads all of an object's programs as one type.
#ifndef FOR_BPFTOOL
static __always_inline bool is_udp_to_53(struct __sk_buff *skb)
{
	u8 headers[HEADERS];

	return !bpf_skb_load_bytes(skb, 0, headers, sizeof(headers)) && headers[TYPE] == 8 &&
	       headers[PROTOCOL] == 17 && headers[PORT] == 53;
}

SEC("tc")
int shoot_dns(struct __sk_buff *skb)
{
	return is_udp_to_53(skb) ? TC_ACT_SHOT : TC_ACT_OK;
}

// The second device of a namespace is the first after loopback.
SEC("tc")
int mirror(struct __sk_buff *skb)
{
	return bpf_clone_redirect(skb, 2, 0) ? TC_ACT_SHOT : TC_ACT_OK;
}

SEC("socket")
int keep_dns(struct __sk_buff *skb)
{
	return is_udp_to_53(skb) ? skb->len : 0;
}
#endif
