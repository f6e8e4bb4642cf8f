/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Walking a DNS message's records, to find its cookie and whether it is signed. */
#pragma once

#include "proto/dns.h"

#define DNS_TYPE_SIG	      24
#define DNS_TYPE_OPT	      41
#define DNS_TYPE_TSIG	      250
#define DNS_OPTION_COOKIE     10
#define DNS_CLIENT_COOKIE_LEN 8

/* As many as fit 4,096 bytes, which is the most that servers send by UDP. */
#define DNS_MAX_RECORDS 372
#define DNS_MAX_OPTIONS 32

/* What follows a record's name. */
struct dns_record {
	__be16 type;
	__be16 class;
	__be16 ttl[2];
	__be16 length;
};

struct dns_option {
	__be16 code;
	__be16 length;
};

/* The state of a walk over the records. Its offsets count from the start of the frame. */
struct dns_walk {
	__u32 next, end;
	__u32 cookie;	 /* where the client's cookie is, or 0 */
	__u32 signature; /* the type of the last record, if that is an additional one */
};

/*
 * Steps over the EDNS option at offset. Returns the next one's, or -1 if the message is malformed.
 */
__global int dns_step_option(struct xdp_md *ctx, struct dns_walk *walk, __u32 offset)
{
	struct dns_option option;

	if (!walk || bpf_xdp_load_bytes(ctx, offset, &option, sizeof(option)))
		return -1;
	offset += sizeof(option);
	if (option.code == bpf_htons(DNS_OPTION_COOKIE) &&
	    bpf_ntohs(option.length) >= DNS_CLIENT_COOKIE_LEN) {
		/* With two cookies, the box cannot know which one the server will take. */
		if (walk->cookie)
			return -1;
		walk->cookie = offset;
	}
	return (int)offset + bpf_ntohs(option.length);
}

/* Steps over the record at walk->next. Returns false if the message is malformed. */
__global int dns_step_record(struct xdp_md *ctx, struct dns_walk *walk)
{
	struct dns_record record;
	int offset = walk ? dns_skip_name(ctx, walk->next, walk->end, true) : -1;

	if (!walk || offset < 0 || bpf_xdp_load_bytes(ctx, offset, &record, sizeof(record)))
		return false;
	offset += sizeof(record);
	walk->next = offset + bpf_ntohs(record.length);
	walk->signature = bpf_ntohs(record.type);
	if (record.type != bpf_htons(DNS_TYPE_OPT))
		return walk->next <= walk->end;
#pragma clang loop unroll(disable)
	for (int i = 0; i < DNS_MAX_OPTIONS && (__u32)offset < walk->next; i++)
		offset = dns_step_option(ctx, walk, offset);
	return (__u32)offset == walk->next && walk->next <= walk->end;
}

/* Fills in walk. Returns false if the message is malformed, or has more than one question. */
__global int dns_walk_records(struct xdp_md *ctx, const struct frame *frame,
			      const struct dns_question *question, struct dns_walk *walk)
{
	const struct dns_header *header =
		frame ? bytes_at(BYTES(ctx), payload_offset(frame), sizeof(*header)) : NULL;
	__u32 additional, count;

	if (!header || !question || !walk)
		return false;
	*walk = (struct dns_walk){ payload_offset(frame) + question->end, frame->ip_end, 0, 0 };
	additional = bpf_ntohs(header->records[2]);
	count = bpf_ntohs(header->records[0]) + bpf_ntohs(header->records[1]) + additional;
	if (question->count != !!question->digest || count > DNS_MAX_RECORDS)
		return false;
#pragma clang loop unroll(disable)
	for (__u32 i = 0; i < DNS_MAX_RECORDS && i < count; i++)
		if (!dns_step_record(ctx, walk))
			return false;
	walk->signature = additional ? walk->signature : 0;
	return true;
}
