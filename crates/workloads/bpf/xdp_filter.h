// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What the demo filter and its loader share.
#pragma once

enum { CHECK_PAYLOAD = 0 };

struct network {
	__u32 prefix_bits;
	__u32 address;
};

struct ethernet_header {
	__u8 destination[6];
	__u8 source[6];
	__u16 type;
};

struct ipv4_header {
	__u8 version_and_length;
	__u8 service;
	__u16 length;
	__u16 id;
	__u16 fragment;
	__u8 time_to_live;
	__u8 protocol;
	__u16 checksum;
	__u32 source;
	__u32 destination;
};

struct udp_header {
	__u16 source;
	__u16 destination;
	__u16 length;
	__u16 checksum;
};
