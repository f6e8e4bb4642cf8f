/* SPDX-License-Identifier: MIT */
/* Each queue's health in a word, and whether a service can answer. Nothing here takes the lock. */
#pragma once

#include "control/service/services.h"

/* Each health has its word, and a phrase that completes "the queue ...". */
#define HEALTHS(X)                                                 \
	X(OK, ok, "answers")                                       \
	X(SLOW, slow, "takes longer than the others")              \
	X(SILENT, silent, "does not answer")                       \
	X(REFUSING, refusing, "has nothing listening on its port") \
	X(FAILING, failing, "answers with failures")               \
	X(STALE, stale, "has missed writes, and gets no requests until it is up to date")

#define HEALTH_CONSTANT(constant, word, meaning) HEALTH_##constant,

enum health {
	HEALTHS(HEALTH_CONSTANT) HEALTH_KINDS
};

const char *health_word(enum health health);
const char *health_meaning(enum health health);

static inline bool health_answers(enum health health)
{
	return health <= HEALTH_SLOW;
}

/* Fills in the entries of the service's own queues, of the WEIR_MAX_QUEUES in healths. */
void health_judge(const struct service *service, const struct weir_board *board, uint64_t now,
		  enum health *healths);
/*
 * Whether a queue is silent on the evidence of a lost reply or two, or of requests from long ago.
 * That steers requests, but is no reason to raise an alarm or to send the box's traffic away.
 */
bool health_is_doubtful(enum health health, const struct weir_outlook *outlook, uint64_t now);

/* Fails, saying what each queue in use lacks, unless one of them can answer. */
int health_check_queues(const struct service *service, const enum health *healths);
/* The same with the healths as they are now, counting a doubtful queue as healthy. */
int health_check_service(const struct service *service);
