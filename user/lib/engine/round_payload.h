/* SPDX-License-Identifier: MIT */
/* What each stage of a track puts into its packet, and takes from its result. */
#pragma once

#include "lib/engine/slot_cursor.h"

void round_payload_send(struct slot_cursor *track, enum stage stage);
void round_payload_take(struct slot_cursor *track, const struct result *result);
