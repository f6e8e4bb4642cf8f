/* SPDX-License-Identifier: MIT */
/* The header of HAProxy's PROXY protocol, version 2, which tells a server who its client is. */
#pragma once

#include <stddef.h>

#include "endpoint.h"

#define MAX_PROXY_HEADER (16 + 2 * 16 + 2 * 2)

/* For a datagram between two endpoints of one IP version. Returns the header's length. */
size_t proxy_header(__u8 *out, const struct weir_endpoint *from, const struct weir_endpoint *to);
