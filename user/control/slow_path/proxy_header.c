// SPDX-License-Identifier: MIT
#include "control/slow_path/proxy_header.h"

#include <string.h>

#include "common/address.h"

#define SIGNATURE	"\r\n\r\n\0\r\nQUIT\n"
#define VERSION_2_PROXY 0x21
#define UDP_OVER_IPV4	0x12
#define UDP_OVER_IPV6	0x22

static __u8 *put_number(__u8 *at, __u16 number)
{
	const __be16 big = htons(number);

	return mempcpy(at, &big, sizeof(big));
}

size_t proxy_header(__u8 *out, const struct weir_endpoint *from, const struct weir_endpoint *to)
{
	size_t length;
	const void *source = addr_bytes(&from->addr, &length);
	const void *destination = addr_bytes(&to->addr, &length);
	__u8 *at = mempcpy(out, SIGNATURE, sizeof(SIGNATURE) - 1);

	*at++ = VERSION_2_PROXY;
	*at++ = addr_family(&to->addr) == AF_INET ? UDP_OVER_IPV4 : UDP_OVER_IPV6;
	at = put_number(at, 2 * (length + sizeof(__be16)));
	at = mempcpy(mempcpy(at, source, length), destination, length);
	at = put_number(put_number(at, from->port), to->port);
	return at - out;
}
