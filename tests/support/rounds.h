/* SPDX-License-Identifier: MIT */
/* Playing a job's ranks against the XDP program, a packet at a time. */
#pragma once

#include "support/expect.h"

#define TEST_JOB_WINDOW 4
#define DATA_SLOT	1

struct test_job {
	const struct box *box;
	struct run run;
};

struct packet {
	struct weir_hdr hdr;
	__u8 payload[WEIR_MAX_PAYLOAD + WEIR_LINE]; /* with room to be too long */
	size_t length;				    /* of the payload */
	struct weir_path path;
};

/* Starts a fresh run. The shape's name, payload and window may be left out. */
void test_job_start(struct test_job *job, const struct box *box, struct job_shape shape);

/* A packet with no payload, for round 0 of the opening slot if it opens, and else of DATA_SLOT. */
struct packet rank_packet(const struct test_job *job, unsigned int rank, enum weir_kind kind);
/* The same for DATA_SLOT, with a payload that depends on the rank and the round. */
struct packet rank_data(const struct test_job *job, unsigned int rank, __u32 seq, size_t length);

/* Seals the packet and puts it into a frame. style may be NULL. */
void packet_frame(struct test_frame *frame, struct packet *packet, const struct frame_style *style);
/* The packet that a frame ends in, whose check must be right. */
struct packet packet_in(const struct test_frame *frame, size_t length);

/* Sends a packet, checks the verdict and the counters, and returns the frame as it then is. */
struct test_frame expect_verdict(const struct test_job *job, struct packet packet, int verdict,
				 uint64_t moved);

/* Each of these sends a packet, and returns any that the box makes of it. */
void expect_added(const struct test_job *job, struct packet packet);
struct packet expect_result(const struct test_job *job, struct packet packet);
struct packet expect_answer(const struct test_job *job, struct packet packet, enum weir_kind kind,
			    uint64_t moved);
/* For a packet of a round that is over, whose result the box sends again. */
struct packet expect_retry(const struct test_job *job, struct packet packet);
void expect_dropped(const struct test_job *job, struct packet packet, uint64_t moved);

/* A digest of the job's slots in use and of the one after them, to show that none has changed. */
uint64_t slots_digest(const struct test_job *job);
