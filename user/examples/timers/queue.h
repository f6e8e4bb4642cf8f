/* SPDX-License-Identifier: MIT */
/* One emulated core behind a UDP socket, which serves its requests first come, first served. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "common/address.h"
#include "common/util.h"
#include "rpc_wire.h"

#define QUEUE_DEPTH 2048
#define NEVER	    UINT64_MAX

struct job {
	struct {
		struct weir_rpc_hdr header;
		__be64 service_ns; /* 0 if the request had no payload */
	} request;
	uint64_t arrived_ns;
	union socket_address sender;
	uint8_t length;
};

struct behaviour {
	bool tells_time, bounces;
	unsigned int slowdown;
};

struct counts {
	unsigned long long served, bounced, declined, dropped;
};

struct queue {
	int socket;
	struct behaviour behaviour;
	struct counts *counts;
	struct job *ring; /* of QUEUE_DEPTH. The first job is running */
	unsigned int first, count;
	uint64_t free_ns; /* when the running job ends, or when the last one did */
	uint8_t tier;
};

/* Takes one datagram from the socket, which must have SO_TIMESTAMPNS set. */
void queue_receive(struct queue *queue);
/* Answers the jobs that have ended by then. Returns when the next one will, or NEVER. */
uint64_t queue_advance(struct queue *queue, uint64_t now);
