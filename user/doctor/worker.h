/* SPDX-License-Identifier: MIT */
/* Whether this host can be a worker of a job. It needs no privileges, and disturbs no run. */
#pragma once

#include <stdint.h>

#include "doctor/findings.h"

/* addr and job are as in struct weir_comm_opts. The timeout is for each answer of each box. */
int examine_worker(const struct findings *findings, const char *addr, const char *job,
		   uint64_t timeout_ns);
