/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * This folder reads and changes the payloads of requests and replies. It uses no map and knows
 * nothing of queues: service/protocols.h calls the parser that a service's protocol needs.
 *
 * A parser takes a frame whose UDP header has been found, and returns the request's type, from 0 to
 * 255, with any of the flags below. It returns -1 if the payload is no request.
 *
 *   memcached.h        types, writes and failures in the text, meta and binary protocols
 *   memcached_lines.h  the scans over text that memcached.h is built on
 *   dns.h              the header and first question of a DNS message
 *   dns_records.h      the records after those, for cookies and signatures
 *   rpc.h              the header of the weir protocol
 *   payload.h          numbers at fixed places, such as any protocol's id, and the UDP checksum
 */
#pragma once

#include "net/frame.h"

/* The server will answer only a hit or an error, or nothing at all. */
#define TYPE_QUIET 0x100
/* The request's enum weir_request_trait bits, shifted clear of the type. */
#define TYPE_WRITES	  (WEIR_REQUEST_WRITES << 16)
#define TYPE_SEVERAL	  (WEIR_REQUEST_SEVERAL << 16)
#define TYPE_READS_CAS	  (WEIR_REQUEST_READS_CAS << 16)
#define TYPE_TRAITS(type) ((type) >> 16)
