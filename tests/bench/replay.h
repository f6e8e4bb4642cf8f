/* SPDX-License-Identifier: MIT */
/* What aggregate_bench.c and replay.bpf.c share. */
#pragma once

#include <linux/types.h>

#define REPLAY_PACKETS 65536
#define REPLAY_WINDOW  127
/* The payload of a full packet at MTU 1500. */
#define REPLAY_PAYLOAD 1408
/* Enough for the Ethernet, IPv4, UDP and Weir headers. */
#define REPLAY_WORDS 14

struct replay_headers {
	__u64 words[REPLAY_WORDS];
};
