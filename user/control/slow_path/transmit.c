// SPDX-License-Identifier: MIT
#include "control/slow_path/transmit.h"

#include <bpf/bpf.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <sodium.h>
#include <string.h>

#include "common/address.h"
#include "common/util.h"
#include "layout/slow_path.h"

/* The kernel runs a program only on a frame that fits a page, beside its own bookkeeping. */
#define MAX_PACKET 3400
#define LEAST_MTU  68
#define HOP_LIMIT  64
#define VLAN_LEN   4

/* Version 2 of HAProxy's PROXY protocol. The signature ends with the version and the command. */
#define PROXY_SIGNATURE "\r\n\r\n\0\r\nQUIT\n\x21"
#define PROXY_UDP_IPV4	0x12
#define PROXY_UDP_IPV6	0x22

/* A ones' complement sum in network order, not yet folded. */
static uint64_t add_bytes(uint64_t sum, const void *bytes, size_t length)
{
	uint32_t word;
	size_t at;

	for (at = 0; at + sizeof(word) <= length; at += sizeof(word)) {
		memcpy(&word, (const char *)bytes + at, sizeof(word));
		sum += word;
	}
	word = 0;
	memcpy(&word, (const char *)bytes + at, length - at);
	return sum + word;
}

static uint16_t checksum_of(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return ~sum;
}

/* The ::ffff before an IPv4 address counts as zero in ones' complement. */
static uint16_t udp_checksum(const struct weir_path *path, const void *datagram, size_t length)
{
	uint64_t sum = htons(IPPROTO_UDP) + htons(length);

	sum = add_bytes(sum, &path->local.addr, sizeof(path->local.addr));
	sum = add_bytes(sum, &path->peer.addr, sizeof(path->peer.addr));
	return checksum_of(add_bytes(sum, datagram, length));
}

static bool is_ipv4(const struct weir_path *path)
{
	return addr_family(&path->peer.addr) == AF_INET;
}

bool udp_is_intact(const struct weir_path *path, const void *datagram, size_t length)
{
	struct udphdr udp;

	if (length < sizeof(udp))
		return false;
	memcpy(&udp, datagram, sizeof(udp));
	return ntohs(udp.len) == length &&
	       (udp.check ? !udp_checksum(path, datagram, length) : is_ipv4(path));
}

/* The part of a datagram that one packet carries. */
struct piece {
	const struct weir_path *path;
	bool inward;
	uint32_t id; /* of an inward one, its CPU */
	size_t offset, length;
	bool more;
};

static __u8 hop_limit(const struct piece *piece)
{
	return piece->inward ? WEIR_INWARD_HOP_LIMIT : HOP_LIMIT;
}

static __u8 *put_ethernet(__u8 *at, const struct weir_path *path)
{
	const __be16 tag[] = { htons(ETHERTYPE_VLAN), htons(path->vlan) };
	const __be16 type = htons(is_ipv4(path) ? ETHERTYPE_IP : ETHERTYPE_IPV6);

	at = mempcpy(mempcpy(at, path->next_hop_mac, ETH_ALEN), path->local_mac, ETH_ALEN);
	at = mempcpy(at, tag, path->vlan ? sizeof(tag) : 0);
	return mempcpy(at, &type, sizeof(type));
}

/* "Don't fragment" stays clear, so that a narrow hop that is not known yet loses nothing. */
static __u8 *put_ipv4(__u8 *at, const struct piece *piece)
{
	struct iphdr ip = { .version = 4,
			    .ihl = sizeof(ip) / 4,
			    .tot_len = htons(sizeof(ip) + piece->length),
			    .id = htons(piece->id),
			    .frag_off = htons(piece->offset / 8 | (piece->more ? IP_MF : 0)),
			    .ttl = hop_limit(piece),
			    .protocol = IPPROTO_UDP };
	size_t length;

	memcpy(&ip.saddr, addr_bytes(&piece->path->local.addr, &length), sizeof(ip.saddr));
	memcpy(&ip.daddr, addr_bytes(&piece->path->peer.addr, &length), sizeof(ip.daddr));
	ip.check = checksum_of(add_bytes(0, &ip, sizeof(ip)));
	return mempcpy(at, &ip, sizeof(ip));
}

static __u8 *put_ipv6(__u8 *at, const struct piece *piece)
{
	const struct ip6_frag fragment = { .ip6f_nxt = IPPROTO_UDP,
					   .ip6f_offlg = htons(piece->offset | piece->more),
					   .ip6f_ident = htonl(piece->id) };
	const size_t extension = piece->offset || piece->more ? sizeof(fragment) : 0;
	struct ip6_hdr ip = { 0 };

	ip.ip6_flow = htonl(6 << 28 | (piece->inward ? piece->id : 0));
	ip.ip6_plen = htons(extension + piece->length);
	ip.ip6_nxt = extension ? IPPROTO_FRAGMENT : IPPROTO_UDP;
	ip.ip6_hlim = hop_limit(piece);
	memcpy(&ip.ip6_src, &piece->path->local.addr, sizeof(ip.ip6_src));
	memcpy(&ip.ip6_dst, &piece->path->peer.addr, sizeof(ip.ip6_dst));
	return mempcpy(mempcpy(at, &ip, sizeof(ip)), &fragment, extension);
}

static bool send_piece(int program, const struct piece *piece, const __u8 *datagram)
{
	__u8 frame[ETH_HLEN + VLAN_LEN + MAX_PACKET], *at = put_ethernet(frame, piece->path);
	const struct __sk_buff way_out = { .cb = { piece->path->ifindex,
						   piece->inward ? BPF_F_INGRESS : 0 } };
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame, .ctx_in = &way_out,
		    .ctx_size_in = sizeof(way_out));

	at = is_ipv4(piece->path) ? put_ipv4(at, piece) : put_ipv6(at, piece);
	at = mempcpy(at, datagram + piece->offset, piece->length);
	run.data_size_in = at - frame;
	return !bpf_prog_test_run_opts(program, &run) && !run.retval;
}

static __u8 *put_number(__u8 *at, __u16 number)
{
	const __be16 big = htons(number);

	return mempcpy(at, &big, sizeof(big));
}

/* Returns the header's length. */
static size_t put_proxy_header(__u8 *out, const struct weir_path *client)
{
	size_t length;
	const void *source = addr_bytes(&client->peer.addr, &length);
	const void *destination = addr_bytes(&client->local.addr, &length);
	__u8 *at = mempcpy(out, PROXY_SIGNATURE, sizeof(PROXY_SIGNATURE) - 1);

	*at++ = is_ipv4(client) ? PROXY_UDP_IPV4 : PROXY_UDP_IPV6;
	at = put_number(at, 2 * (length + sizeof(__be16)));
	at = mempcpy(mempcpy(at, source, length), destination, length);
	at = put_number(put_number(at, client->peer.port), client->local.port);
	return at - out;
}

/* Fills in the UDP header of a datagram whose payload is in place. */
static void put_udp(__u8 *datagram, size_t length, const struct outgoing *out)
{
	struct udphdr udp = { .source = htons(out->path->local.port),
			      .dest = htons(out->path->peer.port),
			      .len = htons(length) };

	memcpy(datagram, &udp, sizeof(udp));
	if (out->udp_check == NO_UDP_CHECK_GIVEN)
		udp.check = udp_checksum(out->path, datagram, length) ?: 0xffff;
	else
		udp.check = out->udp_check;
	memcpy(datagram, &udp, sizeof(udp));
}

bool transmit(int program, const struct outgoing *out)
{
	const bool ipv4 = is_ipv4(out->path);
	size_t length = sizeof(struct udphdr);
	size_t room = MIN(MAX(out->mtu, LEAST_MTU), MAX_PACKET) -
		      (ipv4 ? sizeof(struct iphdr) : sizeof(struct ip6_hdr));
	struct piece piece = { .path = out->path,
			       .inward = out->inward,
			       .id = out->inward ? out->cpu : randombytes_random() };
	__u8 datagram[IP_MAXPACKET];

	if (out->proxy_for)
		length += put_proxy_header(datagram + length, out->proxy_for);
	length += out->length;
	if (length > IP_MAXPACKET - (ipv4 ? sizeof(struct iphdr) : 0))
		return false;
	memcpy(datagram + length - out->length, out->payload, out->length);
	put_udp(datagram, length, out);
	if (length > room)
		room = (room - (ipv4 ? 0 : sizeof(struct ip6_frag))) / 8 * 8;
	for (; piece.offset < length; piece.offset += piece.length) {
		piece.length = MIN(room, length - piece.offset);
		piece.more = piece.offset + piece.length < length;
		if (!send_piece(program, &piece, datagram))
			return false;
	}
	return true;
}
