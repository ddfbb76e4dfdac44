// Loads the demo filter, and feeds it a mix of packets without a network.
// usage: xdp_demo [MILLISECONDS-OF-CPU-TIME]
// flags: -lbpf
#include "bpf_workload.h"
#include <arpa/inet.h>

#include "../bpf/xdp_filter.h"

#define BLOCKED_NETWORKS 1000
#define INSPECTED_PORT 53

// Two bytes of padding put the IP header on a multiple of four.
struct packet {
	__u16 padding;
	struct ethernet_header ethernet;
	struct ipv4_header ip;
	struct udp_header udp;
	char payload[64];
};

// Blocks every other /24 from 10.0.0.0 on.
static void add_rules(struct bpf_object *object)
{
	int networks = bpf_object__find_map_fd_by_name(object, "blocked_source_networks");
	int rules = bpf_object__find_map_fd_by_name(object, "rules_by_destination_port");
	__u16 port = htons(INSPECTED_PORT);
	__u32 check = CHECK_PAYLOAD;
	__u32 hits = 0;

	for (int i = 0; i < BLOCKED_NETWORKS; i++) {
		struct network network = { 24, htonl(0x0a000000 + (i << 9)) };

		if (bpf_map_update_elem(networks, &network, &hits, BPF_ANY))
			err(1, "cannot block a network");
	}
	if (bpf_map_update_elem(rules, &port, &check, BPF_ANY))
		err(1, "cannot add a rule");
}

// Of four packets, one is blocked, two are inspected and one just passes.
static struct packet make_packet(unsigned number)
{
	unsigned network = number * 37 % BLOCKED_NETWORKS * 2 + (number % 4 != 0), sum = 0;
	struct packet packet = {
		.ethernet.type = htons(0x0800),
		.ip = { .version_and_length = 0x45, .length = htons(92), .time_to_live = 64,
			.protocol = IPPROTO_UDP, .source = htonl(0x0a000007 + (network << 8)),
			.destination = htonl(0xc0000201) },
		.udp = { .source = htons(40000 + number % 1000), .length = htons(72),
			 .destination = htons(number % 2 ? INSPECTED_PORT : 443) },
	};
	__u16 words[sizeof(packet.ip) / 2];

	memcpy(words, &packet.ip, sizeof(words));
	for (size_t i = 0; i < sizeof(words) / 2; i++)
		sum += words[i];
	packet.ip.checksum = ~((sum & 0xffff) + (sum >> 16));
	memset(packet.payload, 'a' + number % 26, sizeof(packet.payload));
	return packet;
}

int main(int argc, char **argv)
{
	struct bpf_object *object = load(open_object("xdp_filter"));
	long long length = (argc > 1 ? atol(argv[1]) : 1000) * 1000000LL;
	int filter = first_program(object), burst = 1000;
	long packets[XDP_REDIRECT + 1] = {};

	add_rules(object);

	long long end = cpu_ns() + length;

	for (unsigned number = 0; cpu_ns() < end; number++) {
		struct packet packet = make_packet(number);
		long long before = cpu_ns();

		packets[run_on(filter, &packet.ethernet, sizeof(packet) - 2, burst)] += burst;
		// The kernel sleeps before and after each burst, so make few of them.
		if (cpu_ns() - before < length / 40 && burst < 1 << 22)
			burst *= 2;
	}
	printf("passed %ld packets, dropped %ld\n", packets[XDP_PASS], packets[XDP_DROP]);
	return 0;
}
