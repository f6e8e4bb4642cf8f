/* SPDX-License-Identifier: MIT */
/*
 * One run of a job: its members, from the first join to the last close. All of it lives in the
 * maps, so the controller can be restarted at any point.
 */
#pragma once

#include "control/state/records.h"

/* Clears the seats that are no member's, which a killed controller may have left taken. */
int run_clear_strays(struct run *run);

/* Never 0. */
__u64 run_random_token(void);

/* Ends the run, and draws the next one's epoch. */
int run_reset(struct run *run);
/*
 * Seats the request's sender, and returns its seat. The first sets the run's launch, size and
 * stripe. Fails as pool_reserve(). A seat must be free.
 */
int run_admit(struct run *run, const struct weir_join *request, const struct weir_path *path);
/* Takes a member's new share, which every member must then hear of. */
int run_revise(struct run *run, unsigned int seat, const struct weir_join *request);
/* Frees some seats of a run that is joining. */
int run_dismiss(struct run *run, uint64_t seats);
/* Makes an idle entry go on with what was gathering in another, which must be gone by now. */
int run_adopt(struct run *run, const struct run *other);
/* The ranks that the members in those seats speak for. */
struct weir_share run_share(const struct run *run, uint64_t seats);
bool run_is_probed(const struct run *run);
/* Whether those members have been heard from since the roster last changed. */
bool run_has_echoed(const struct run *run, uint64_t seats);
/* Whether all ranks have joined, probed their paths, and been heard from since the last joined. */
bool run_is_ready(const struct run *run);
/* Works out the packet size, burst and window that suit all members, and takes the slots. */
int run_agree(struct run *run);
/* Opens the slots, on the terms that the job now has. */
int run_start(struct run *run);
int run_set_path(struct run *run, unsigned int seat, const struct weir_path *path);

/* The members that have neither left nor died. */
uint64_t run_live_seats(const struct run *run);
/* A rank that has died or fallen silent, here or below, or else nobody. */
struct weir_culprit run_lost_rank(const struct run *run);
uint64_t run_silence_ns(const struct run *run, unsigned int seat, uint64_t now);
