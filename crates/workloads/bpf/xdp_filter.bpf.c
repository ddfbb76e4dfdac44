// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// A small firewall: it drops blocked networks, counts flows, and passes each packet to the check
// that the rule for its port names.
#include "base.h"
#include <bpf/bpf_endian.h>

#include "xdp_filter.h"

enum { XDP_DROP = 1, XDP_PASS = 2 };
enum { ETHERTYPE_IPV4 = 0x0800, ETHERTYPE_VLAN = 0x8100 };
enum { PROTOCOL_TCP = 6, PROTOCOL_UDP = 17 };
enum { SIGNATURE_BYTES = 48, BANNED_SIGNATURE = 0x5eed1e55 };

struct xdp_md {
	u32 data;
	u32 data_end;
};

struct flow {
	u32 source;
	u32 destination;
	u16 source_port;
	u16 destination_port;
	u32 protocol;
};

struct traffic {
	u64 packets;
	u64 bytes;
};

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(max_entries, 4096);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct network);
	__type(value, u32); // Aligned to 4 only, and arm64 faults on a misaligned atomic.
} blocked_source_networks SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct flow);
	__type(value, struct traffic);
} traffic_by_flow SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 256);
	__type(key, u16);
	__type(value, u32);
} rules_by_destination_port SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 3);
	__type(key, u32);
	__type(value, u64);
} verdict_counts SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 4);
	__type(key, u32);
	__type(value, u32);
} checks SEC(".maps");

static __always_inline int verdict(u32 action)
{
	u64 *count = bpf_map_lookup_elem(&verdict_counts, &action);

	if (count)
		*count += 1;
	return action;
}

static __always_inline struct ipv4_header *find_ipv4(void *data, void *end)
{
	struct ethernet_header *ethernet = data;
	void *next = ethernet + 1;
	u16 type;

	if (next > end)
		return NULL;
	type = ethernet->type;
	if (type == bpf_htons(ETHERTYPE_VLAN)) {
		if (next + 4 > end)
			return NULL;
		type = *(u16 *)(next + 2);
		next += 4;
	}
	if (type != bpf_htons(ETHERTYPE_IPV4) || next + sizeof(struct ipv4_header) > end)
		return NULL;
	return next;
}

static __always_inline bool checksum_is_right(struct ipv4_header *ip)
{
	u16 *words = (u16 *)ip;
	u32 sum = 0;

	for (int i = 0; i < sizeof(*ip) / 2; i++)
		sum += words[i];
	sum = (sum & 0xffff) + (sum >> 16);
	return sum == 0xffff;
}

// Returns the verdict for a packet that has no flow, else 0.
static __noinline int parse_headers(struct xdp_md *ctx, struct flow *flow)
{
	void *end = (void *)(long)ctx->data_end;
	struct ipv4_header *ip = find_ipv4((void *)(long)ctx->data, end);
	struct udp_header *ports;

	if (!ip)
		return XDP_PASS;
	if (ip->version_and_length != 0x45 || !checksum_is_right(ip))
		return XDP_DROP;
	ports = (void *)(ip + 1);
	if ((ip->protocol != PROTOCOL_UDP && ip->protocol != PROTOCOL_TCP) || (void *)(ports + 1) > end)
		return XDP_PASS;
	flow->source = ip->source;
	flow->destination = ip->destination;
	flow->source_port = ports->source;
	flow->destination_port = ports->destination;
	flow->protocol = ip->protocol;
	return 0;
}

static __noinline int source_is_blocked(u32 address)
{
	struct network network = { .prefix_bits = 32, .address = address };
	u32 *hits = bpf_map_lookup_elem(&blocked_source_networks, &network);

	if (!hits)
		return false;
	__sync_fetch_and_add(hits, 1);
	return true;
}

static __noinline int account_flow(struct flow *flow, u64 bytes)
{
	struct traffic *seen = bpf_map_lookup_elem(&traffic_by_flow, flow);
	struct traffic first = { .packets = 1, .bytes = bytes };

	if (!seen)
		return bpf_map_update_elem(&traffic_by_flow, flow, &first, BPF_NOEXIST);
	__sync_fetch_and_add(&seen->packets, 1);
	__sync_fetch_and_add(&seen->bytes, bytes);
	return 0;
}

SEC("xdp")
int filter_incoming_packets(struct xdp_md *ctx)
{
	struct flow flow = {};
	int early = parse_headers(ctx, &flow);
	u32 *check;

	if (early)
		return verdict(early);
	if (source_is_blocked(flow.source))
		return verdict(XDP_DROP);
	account_flow(&flow, ctx->data_end - ctx->data);
	check = bpf_map_lookup_elem(&rules_by_destination_port, &flow.destination_port);
	if (check)
		bpf_tail_call(ctx, &checks, *check);
	return verdict(XDP_PASS);
}

SEC("xdp")
int inspect_payload(struct xdp_md *ctx)
{
	void *end = (void *)(long)ctx->data_end;
	struct ipv4_header *ip = find_ipv4((void *)(long)ctx->data, end);
	u32 signature = 2166136261;
	u8 *payload;

	if (!ip)
		return verdict(XDP_PASS);
	payload = (u8 *)(ip + 1) + sizeof(struct udp_header);
	if ((void *)(payload + SIGNATURE_BYTES) > end)
		return verdict(XDP_PASS);
#pragma nounroll
	for (int i = 0; i < SIGNATURE_BYTES; i++)
		signature = (signature ^ payload[i]) * 16777619;
	return verdict(signature == BANNED_SIGNATURE ? XDP_DROP : XDP_PASS);
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
