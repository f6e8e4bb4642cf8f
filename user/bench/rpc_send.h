/* SPDX-License-Identifier: MIT */
/* Sending requests when they are due, whatever has become of the earlier ones. */
#pragma once

#include "bench/rpc_schedule.h"
#include "endpoint.h"

/* Fills in what became of each request. strays counts datagrams that answered none. */
int rpc_send_all(const struct weir_endpoint *target, const struct rpc_trial *trial,
		 struct rpc_schedule *schedule, uint64_t *strays);
