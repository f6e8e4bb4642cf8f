// SPDX-License-Identifier: MIT
#include "support/frames.h"

#include <string.h>

#include "common/address.h"

#define ETHERTYPE_IPV4 0x0800
#define ETHERTYPE_IPV6 0x86dd
#define ETHERTYPE_VLAN 0x8100
#define UDP_HEADER     8

static void put16(__u8 *at, unsigned int value)
{
	at[0] = value >> 8;
	at[1] = value;
}

static unsigned int get16(const __u8 *at)
{
	return at[0] << 8 | at[1];
}

static unsigned int add_bytes(unsigned int sum, const __u8 *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		sum += i & 1 ? bytes[i] : bytes[i] << 8;
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

static unsigned int pseudo_sum(const struct weir_path *path, size_t udp_length)
{
	size_t size;
	const void *local = addr_bytes(&path->local.addr, &size);
	const void *peer = addr_bytes(&path->peer.addr, &size);

	return add_bytes(add_bytes(IPPROTO_UDP + udp_length, local, size), peer, size);
}

static __u8 *put_ipv4(__u8 *ip, const struct weir_path *path, size_t udp_length,
		      const struct frame_style *style)
{
	size_t header = 20 + style->options;

	ip[0] = 0x40 | header / 4;
	put16(ip + 2, header + udp_length);
	put16(ip + 4, 0x1234);
	put16(ip + 6, style->first_fragment ? 0x2000 : 0x4000);
	ip[8] = 9;
	ip[9] = IPPROTO_UDP;
	memcpy(ip + 12, path->peer.addr.bytes + 12, 4);
	memcpy(ip + 16, path->local.addr.bytes + 12, 4);
	memset(ip + 20, 1, style->options); /* no-operation */
	put16(ip + 10, ~add_bytes(0, ip, header));
	return ip + header;
}

static __u8 *put_ipv6(__u8 *ip, const struct weir_path *path, size_t udp_length,
		      const struct frame_style *style)
{
	__u8 *next = ip + 6, *at = ip + 40;

	ip[0] = 0x60;
	ip[7] = 9;
	memcpy(ip + 8, &path->peer.addr, 16);
	memcpy(ip + 24, &path->local.addr, 16);
	if (style->options) {
		*next = IPPROTO_DSTOPTS;
		next = at;
		at[1] = style->options / 8 - 1;
		at += style->options;
	}
	if (style->first_fragment) {
		*next = IPPROTO_FRAGMENT;
		next = at;
		at[3] = 1;
		at += 8;
	}
	*next = IPPROTO_UDP;
	put16(ip + 4, at - (ip + 40) + udp_length);
	return at;
}

size_t frame_build_at(__u8 *bytes, const struct weir_path *path, const void *payload, size_t length,
		      const struct frame_style *style)
{
	static const struct frame_style plain;
	bool ipv4 = addr_family(&path->peer.addr) == AF_INET;
	size_t udp_length = UDP_HEADER + length;
	unsigned int pseudo = pseudo_sum(path, udp_length), valid;
	__u8 *at = bytes + 12, *udp;

	style = style ?: &plain;
	memset(bytes, 0, 128 + style->options);
	memcpy(bytes, path->local_mac, 6);
	memcpy(bytes + 6, path->next_hop_mac, 6);
	if (style->outer_vlan) {
		put16(at, ETHERTYPE_VLAN);
		put16(at + 2, style->outer_vlan);
		at += 4;
	}
	if (path->vlan) {
		put16(at, ETHERTYPE_VLAN);
		put16(at + 2, path->vlan);
		at += 4;
	}
	put16(at, ipv4 ? ETHERTYPE_IPV4 : ETHERTYPE_IPV6);
	udp = (ipv4 ? put_ipv4 : put_ipv6)(at + 2, path, udp_length, style);
	put16(udp, path->peer.port);
	put16(udp + 2, path->local.port);
	put16(udp + 4, udp_length);
	memcpy(udp + UDP_HEADER, payload, length);

	if (style->checksum == CHECKSUM_DEFERRED) {
		put16(udp + 6, pseudo);
	} else if (style->checksum != CHECKSUM_ABSENT) {
		valid = 0xffff - add_bytes(pseudo, udp, udp_length) ?: 0xffff;
		put16(udp + 6, style->checksum == CHECKSUM_WRONG ? valid ^ 0x0550 : valid);
	}
	return udp + udp_length - bytes;
}

void frame_build(struct test_frame *frame, const struct weir_path *path, const void *payload,
		 size_t length, const struct frame_style *style)
{
	frame->length = frame_build_at(frame->bytes, path, payload, length, style);
}

static enum checksum_kind checksum_of(const struct weir_path *path, const __u8 *udp)
{
	unsigned int pseudo = pseudo_sum(path, get16(udp + 4));

	if (!get16(udp + 6))
		return CHECKSUM_ABSENT;
	if (add_bytes(pseudo, udp, get16(udp + 4)) == 0xffff)
		return CHECKSUM_VALID;
	return get16(udp + 6) == pseudo ? CHECKSUM_DEFERRED : CHECKSUM_WRONG;
}

bool frame_view_at(const __u8 *bytes, size_t length, struct frame_view *view)
{
	const __u8 *at = bytes + 12, *ip, *udp;
	struct weir_path *path = &view->path;

	*view = (struct frame_view){ 0 };
	memcpy(path->next_hop_mac, bytes, 6);
	memcpy(path->local_mac, bytes + 6, 6);
	if (get16(at) == ETHERTYPE_VLAN) {
		path->vlan = get16(at + 2);
		at += 4;
	}
	ip = at + 2;
	if (get16(at) == ETHERTYPE_IPV4) {
		udp = ip + (ip[0] & 15) * 4L;
		path->local.addr = addr_from_bytes(AF_INET, ip + 12);
		path->peer.addr = addr_from_bytes(AF_INET, ip + 16);
		view->ip_header_valid = add_bytes(0, ip, udp - ip) == 0xffff && ip[8] > 1;
	} else if (get16(at) == ETHERTYPE_IPV6) {
		udp = ip + 40 + (ip[6] == IPPROTO_DSTOPTS ? 8 + ip[41] * 8 : 0);
		path->local.addr = addr_from_bytes(AF_INET6, ip + 8);
		path->peer.addr = addr_from_bytes(AF_INET6, ip + 24);
		view->ip_header_valid = ip[7] > 1;
	} else {
		return false;
	}
	if (get16(udp + 4) < UDP_HEADER || udp + get16(udp + 4) > bytes + length)
		return false;
	path->local.port = get16(udp);
	path->peer.port = get16(udp + 2);
	view->payload = udp + UDP_HEADER;
	view->length = get16(udp + 4) - UDP_HEADER;
	view->checksum = checksum_of(path, udp);
	view->ip_length_valid = view->payload + view->length ==
				(ip[0] >> 4 == 4 ? ip + get16(ip + 2) : ip + 40 + get16(ip + 4));
	return true;
}

bool frame_view(const struct test_frame *frame, struct frame_view *view)
{
	return frame_view_at(frame->bytes, frame->length, view);
}
