/* SPDX-License-Identifier: MIT */
/*
 * The transport over UDP. It has a socket, a seat, a window and a heartbeat at each of the job's
 * boxes. The engine submits a packet through stripes to one box's window. udp_transport takes the
 * packets that are due from each window and sends them, and passes what arrives back to the window,
 * which says whether that ends a round. Only the modules marked * use a socket or a clock.
 *
 *   udp_transport *  ties the rest together, and sends the heartbeats that keep its leases
 *   udp_socket *     sends and receives in batches
 *   stripes          maps the engine's slots to the boxes' windows
 *   meter            measures the calls' rate, and which stripes' links are full
 *   weights          works out each stripe's share from that
 *   window           keeps each round until its result comes, and recovers from loss
 *   congestion       limits how many packets are in the network
 *   poll_timer       says when a result is overdue
 *   idle_poll        what a member repeats while it waits for an opening
 *   stall            decides that waiting is of no use, and says why
 *   join_client *    joins the first box, and then all the others at once
 *   box_join *       does that at one box, with the help of probe * and refusal
 *   inquiry *        asks whether a box is there and has a job, without joining
 */
#pragma once

#include "lib/base/transport.h"
#include "lib/rendezvous/host_group.h"

/* Joins for the group, which goes on gathering while the first box waits for the job's ranks. */
int udp_transport_open(struct transport **transport, const struct options *options,
		       struct host_group *group);
