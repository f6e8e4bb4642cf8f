/* SPDX-License-Identifier: MIT */
/* Asking a queue whether it is alive, in a way that changes nothing on its server. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "layout.h"

/* Linux sends one host an ICMP error at most once a second, after the first six. */
#define ICMP_INTERVAL_NS 1100000000ULL

/* A socket for each IP version, through the host's own network stack. */
struct probe_sockets {
	int fds[2];
};

int probe_sockets_open(struct probe_sockets *sockets);
void probe_sockets_close(struct probe_sockets *sockets);
/* Waits until there is something to receive, for that long at most. */
void probe_sockets_wait(const struct probe_sockets *sockets, __u64 ns);

struct probe {
	enum weir_protocol protocol;
	struct weir_path path;
	__u32 cpu; /* it must be sent from there, unless this is WEIR_ANY_CPU */
	__u16 id;
	bool proxied; /* its server expects a PROXY header */
	bool recurse; /* a resolver may ask other servers for the answer */
};

/* Fills in a probe for the queue, but for its id. Returns false if the box has no way there. */
bool probe_aim(struct probe *probe, const struct weir_service *service,
	       const struct weir_queue *queue);
/*
 * A raw service has no probe that Weir could know, so its queue is sent an empty datagram. Only
 * ICMP answers that. Returns false if this thread may not run on the probe's CPU.
 */
bool probe_send(const struct probe_sockets *sockets, const struct probe *probe);

/* Whatever came back to the probe sockets. */
struct probe_echo {
	struct weir_endpoint peer;
	int error; /* from ICMP, as an errno; or 0 for a datagram */
	size_t length;
	__u8 bytes[32];
};

/* Returns false if nothing has come. */
bool probe_receive(const struct probe_sockets *sockets, struct probe_echo *echo);

enum probe_outcome {
	PROBE_UNANSWERED, /* also: the echo is not this probe's */
	PROBE_ANSWERED,
	PROBE_DECLINED, /* a DNS server is alive, and will not answer that question */
	PROBE_FAILED,
	PROBE_REFUSED,
	PROBE_UNREACHABLE,
};

enum probe_outcome probe_read(const struct probe *probe, const struct probe_echo *echo);
