/* SPDX-License-Identifier: MIT */
/* The simulation's boxes: handing a datagram to XDP or TC, and putting what they send in flight. */
#pragma once

#include "support/simulation_state.h"

/* At TC, later datagrams of its flow may go with it as a batch. */
void simulation_deliver_to_box(struct simulation *sim, const struct datagram *datagram);
