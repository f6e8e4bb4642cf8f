/* SPDX-License-Identifier: MIT */
/*
 * One run of a job: its members, from the first join to the last close. All of it lives in the
 * maps, so the controller can be restarted at any point.
 *
 * job.roster is a number that changes with the membership. Answers carry it, and members echo it in
 * their next join. A run starts only once all have echoed the latest, and so are known to be alive.
 */
#pragma once

#include "control/state/records.h"

/* Clears the seats that are no member's, which a killed controller may have left taken. */
int run_clear_strays(struct run *run);

/* A random number that is never 0, which stands for no token. */
__u64 run_random_token(void);

/* Ends the run, and draws the next one's epoch. */
int run_reset(struct run *run);
/*
 * Seats the request's sender, and returns its seat. The first sets the run's launch, size and
 * stripe. Fails as pool_reserve(). A seat must be free.
 */
int run_admit(struct run *run, const struct weir_join *request, const struct weir_path *path);
/* Notes the ranks that a member now speaks for, and changes the roster. */
int run_revise(struct run *run, unsigned int seat, const struct weir_join *request);
/* Frees some seats of a run that is joining. */
int run_dismiss(struct run *run, uint64_t seats);
/* Moves a gathering launch into this idle entry. The other entry must be removed already. */
int run_adopt(struct run *run, const struct run *other);
/* The ranks that the members in those seats speak for. */
struct weir_share run_share(const struct run *run, uint64_t seats);
bool run_is_probed(const struct run *run);
/* Whether those members have been heard from since the roster last changed. */
bool run_has_echoed(const struct run *run, uint64_t seats);
/* Whether all ranks have joined, probed their paths, and been heard from since the last joined. */
bool run_is_ready(const struct run *run);
/* The largest payload that the box takes on that path, by the mode of its interface. */
unsigned int run_payload_limit(const struct run *run, const struct weir_path *path);
/* Works out the packet size, burst and window that suit all members, and takes the slots. */
int run_agree(struct run *run);
/* Opens the slots to packets, with the packet size and window that the job now has. */
int run_start(struct run *run);
int run_set_path(struct run *run, unsigned int seat, const struct weir_path *path);

/* The members that have neither left nor died. */
uint64_t run_live_seats(const struct run *run);
/* Returns a rank that has died or fallen silent, here or below. Its count is 0 if there is none. */
struct weir_culprit run_lost_rank(const struct run *run);
uint64_t run_silence_ns(const struct run *run, unsigned int seat, uint64_t now);
