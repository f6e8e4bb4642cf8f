/* SPDX-License-Identifier: MIT */
/*
 * Replacing another build's programs with this one's, under traffic. Builds of one layout version
 * share the maps, and can finish each other's packets, so any mixture of the two works. An upgrade
 * that is cut short leaves such a mixture, and the next attach completes it.
 */
#pragma once

#include "control/state/state.h"

#define UPGRADE_NOTE "the running programs were another build's, and have been replaced"

bool upgrade_is_due(const struct state *state);
/* For before this build's program joins what may be another's. Either's attach then replaces all.
 */
int upgrade_note_mixture(struct state *state);
/* Changes nothing if the kernel refuses any of the programs. */
int upgrade_apply(struct state *state);
/* Fails if the kernel refuses, on the state's maps, a program that former's interfaces need. */
int upgrade_try(const struct state *state, const struct state *former);
/*
 * After a migration, puts this build's programs in the place of the former layout's. The two cannot
 * finish each other's packets, so all is loaded first, and the steps then follow at once.
 */
int upgrade_take_over(struct state *state);
