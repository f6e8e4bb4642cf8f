// SPDX-License-Identifier: MIT
#include "support/tap.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>

#include "control/datapath/filters.h"
#include "control/state/map.h"
#include "support/test.h"

#define NAME "tap0"
/* Enough for a split batch and its notices, for each of the most members. */
#define QUEUED_FRAMES 16384
#define LONGEST_FRAME (TAP_MAX_BATCH + 256)
/* From Linux 6.2, whose headers the build may lack. */
#define GSO_UDP_L4  5
#define OFFLOAD_USO 0x60

static struct {
	struct virtio_net_hdr header;
	__u8 bytes[LONGEST_FRAME];
} sent, received;

/* With an IPv6 address, the kernel would send packets of its own through the tap. */
static void disable_ipv6(void)
{
	scoped_fd fd = open("/proc/sys/net/ipv6/conf/" NAME "/disable_ipv6", O_WRONLY | O_CLOEXEC);

	assert_true(fd < 0 ? errno == ENOENT : write(fd, "1", 1) == 1);
}

static void bring_up(struct tap *tap)
{
	scoped_fd control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { .ifr_name = NAME,
				 .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };

	tap->fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	assert_return_code(tap->fd, errno);
	assert_return_code(ioctl(tap->fd, TUNSETIFF, &request), errno);
	tap->ifindex = if_nametoindex(NAME);
	disable_ipv6();
	request.ifr_qlen = QUEUED_FRAMES;
	assert_return_code(ioctl(control, SIOCSIFTXQLEN, &request), errno);
	request.ifr_mtu = FRAME_MAX;
	assert_return_code(ioctl(control, SIOCSIFMTU, &request), errno);
	request.ifr_flags = IFF_UP | IFF_NOARP;
	assert_return_code(ioctl(control, SIOCSIFFLAGS, &request), errno);
}

void tap_open(struct tap *tap, const struct box *box)
{
	*tap = (struct tap){ .box = box, .link = TAP_LINKS };
	bring_up(tap);
	tap->has_batches = !ioctl(tap->fd, TUNSETOFFLOAD, TUN_F_CSUM | OFFLOAD_USO);
	tap_set_link(tap, TAP_MEMORY);
	assert_ok(filters_add_batch(&box->state, tap->ifindex));
}

void tap_close(struct tap *tap)
{
	close(tap->fd);
}

void tap_set_link(struct tap *tap, enum tap_link link)
{
	const struct weir_port port = { NAME, .in_memory = link != TAP_WIRE, .at_tc = true };
	unsigned long offloads = TUN_F_CSUM | (tap->has_batches ? OFFLOAD_USO : 0);

	if (link == tap->link)
		return;
	tap->link = link;
	assert_return_code(ioctl(tap->fd, TUNSETOFFLOAD, link == TAP_MEMORY ? offloads : 0), errno);
	assert_ok(map_set(tap->box->state.ports, tap->ifindex, &port));
}

static void send_frame(const struct tap *tap, const struct weir_path *path, const __u8 *payload,
		       size_t length, struct tap_style style)
{
	size_t within = length - style.surplus;
	size_t headers = frame_build_at(sent.bytes, path, payload, within, &style.frame) - within;
	/* A frame within a page goes into one buffer whatever hdr_len says, so it is padded. */
	size_t total = style.headers_in_pages ? FRAME_MAX : headers + length;

	memcpy(sent.bytes + headers + within, payload + within, style.surplus);
	sent.header =
		(struct virtio_net_hdr){ .hdr_len = style.headers_in_pages ? ETH_HLEN : headers };
	if (style.frame.checksum == CHECKSUM_DEFERRED) {
		sent.header.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
		sent.header.csum_start = headers - sizeof(struct udphdr);
		sent.header.csum_offset = offsetof(struct udphdr, check);
	}
	if (style.step && style.step < length) {
		sent.header.gso_type = GSO_UDP_L4;
		sent.header.gso_size = style.step;
	}
	assert_return_code(write(tap->fd, &sent, sizeof(sent.header) + total), errno);
}

void tap_send(const struct tap *tap, const struct weir_path *path, const void *payload,
	      size_t length, struct tap_style style)
{
	const struct tap_style single = { .frame = style.frame };

	assert_true(length <= TAP_MAX_BATCH);
	if (tap->has_batches || !style.step) {
		send_frame(tap, path, payload, length, style);
		return;
	}
	length -= style.surplus;
	for (size_t at = 0; at < length; at += style.step)
		send_frame(tap, path, (const __u8 *)payload + at, MIN(style.step, length - at),
			   single);
}

void tap_discard(const struct tap *tap)
{
	while (read(tap->fd, &received, sizeof(received)) > 0)
		;
}

size_t tap_receive(const struct tap *tap, tap_receiver *receiver, void *context)
{
	size_t frames = 0;
	ssize_t length;

	for (; (length = read(tap->fd, &received, sizeof(received))) > 0; frames++) {
		bool deferred = received.header.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM;
		struct frame_view whole, one;
		size_t step;

		assert_true(
			frame_view_at(received.bytes, length - sizeof(received.header), &whole));
		assert_true(whole.ip_header_valid && whole.ip_length_valid);
		/* Once in 2^16, the pseudo-header's sum is also the whole checksum. */
		assert_true(whole.checksum == CHECKSUM_VALID ||
			    (deferred && whole.checksum == CHECKSUM_DEFERRED));
		step = received.header.gso_size ?: whole.length;
		one = whole;
		for (size_t at = 0; at < whole.length; at += step) {
			one.payload = whole.payload + at;
			one.length = MIN(step, whole.length - at);
			receiver(context, &one);
		}
	}
	assert_int_equal(errno, EAGAIN);
	return frames;
}
