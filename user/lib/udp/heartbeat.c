// SPDX-License-Identifier: MIT
#include "lib/udp/heartbeat.h"

#define ABORT_COPIES 3

static void send_beat(void *context)
{
	struct heartbeat *heartbeat = context;
	struct weir_trouble trouble = heartbeat->trouble;
	bool well = trouble.cause == WEIR_CAUSES;
	struct weir_hdr hdr;

	packet_init(&hdr, &heartbeat->session, well ? WEIR_KIND_HEARTBEAT : WEIR_KIND_ABORT);
	if (well)
		hdr.meta.settled = heartbeat->settled;
	else
		hdr.meta.trouble = trouble;
	packet_seal(&hdr, sizeof(hdr));
	udp_socket_send_one(heartbeat->udp, &hdr, sizeof(hdr));
}

int heartbeat_start(struct heartbeat *heartbeat, const struct udp_socket *udp,
		    const struct session *session)
{
	heartbeat->udp = udp;
	heartbeat->session = *session;
	heartbeat->trouble = (struct weir_trouble){ .cause = WEIR_CAUSES };
	return keepalive_start(&heartbeat->keepalive, session->lease_ms, send_beat, heartbeat);
}

void heartbeat_report(struct heartbeat *heartbeat, struct weir_trouble trouble)
{
	heartbeat->trouble = trouble;
	for (int i = 0; i < ABORT_COPIES; i++)
		send_beat(heartbeat);
}

void heartbeat_stop(struct heartbeat *heartbeat)
{
	if (!udp_socket_is_inherited(heartbeat->udp))
		keepalive_stop(&heartbeat->keepalive);
}
