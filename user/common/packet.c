// SPDX-License-Identifier: MIT
#include "common/packet.h"

#include <sys/socket.h>

#include "common/check.h"
#include "common/util.h"

#define IPV4_UDP_HEADERS 28
#define IPV6_UDP_HEADERS 48

unsigned int packet_headers_for(int family)
{
	return sizeof(struct weir_hdr) + (family == AF_INET ? IPV4_UDP_HEADERS : IPV6_UDP_HEADERS);
}

unsigned int packet_payload_for(int family, unsigned int mtu)
{
	unsigned int headers = packet_headers_for(family);
	unsigned int room = MAX(mtu, headers) - headers;

	return MIN(room - room % WEIR_PAYLOAD_STEP, WEIR_MAX_PAYLOAD);
}

void packet_init(struct weir_hdr *hdr, const struct session *session, enum weir_kind kind)
{
	*hdr = (struct weir_hdr){
		.prefix = { WEIR_MAGIC, WEIR_WIRE_VERSION, kind },
		.token = session->token,
		.epoch = session->epoch,
		.job = session->job,
		.seat = session->seat,
	};
}

static __u32 compute_check(struct weir_hdr *hdr, size_t length)
{
	hdr->check = 0;
	return check_lines((const weir_word *)hdr, length / WEIR_LINE);
}

void packet_seal(struct weir_hdr *hdr, size_t length)
{
	hdr->check = compute_check(hdr, length);
}

bool packet_accept(struct weir_hdr *hdr, size_t length, const struct session *session)
{
	__u32 claimed;

	if (length < sizeof(*hdr) || length % WEIR_LINE || hdr->prefix.magic != WEIR_MAGIC ||
	    hdr->prefix.version != WEIR_WIRE_VERSION || hdr->epoch != session->epoch)
		return false;
	if (hdr->token !=
	    (hdr->prefix.kind == WEIR_KIND_RESULT ? session->result_token : session->token))
		return false;
	if (session->in_memory && hdr->prefix.kind == WEIR_KIND_RESULT && hdr->by_tc)
		return true;
	claimed = hdr->check;
	return compute_check(hdr, length) == claimed;
}
