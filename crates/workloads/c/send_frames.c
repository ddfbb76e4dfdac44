// Sends IPv4 UDP frames to port 53 out of a device, as fast as it can. Prints how many.
// usage: send_frames DEVICE MILLISECONDS-OF-CPU-TIME
#define _GNU_SOURCE
#include <err.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

#define BATCH 64

static unsigned char frame[64] = {
	2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x08, 0x00, // Ethernet
	0x45, 0, 0, 50, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2, // IPv4
	0x30, 0x39, 0, 53, 0, 30, 0, 0, // UDP
};

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: send_frames DEVICE MILLISECONDS");

	struct sockaddr_ll device = { .sll_family = AF_PACKET, .sll_ifindex = if_nametoindex(argv[1]) };
	struct iovec data = { frame, sizeof(frame) };
	struct mmsghdr batch[BATCH];
	int out = socket(AF_PACKET, SOCK_RAW, 0);
	long sent = 0;

	if (!device.sll_ifindex || out < 0 || bind(out, (struct sockaddr *)&device, sizeof(device)))
		err(1, "cannot send on %s", argv[1]);
	// Only saves time, so a refusal does not matter.
	setsockopt(out, SOL_PACKET, PACKET_QDISC_BYPASS, &(int){ 1 }, sizeof(int));
	for (int i = 0; i < BATCH; i++)
		batch[i] = (struct mmsghdr){ .msg_hdr = { .msg_iov = &data, .msg_iovlen = 1 } };
	while (clock() < atol(argv[2]) * (CLOCKS_PER_SEC / 1000)) {
		int count = sendmmsg(out, batch, BATCH, 0);

		sent += count > 0 ? count : 0;
	}
	printf("sent %ld\n", sent);
	return !sent;
}
