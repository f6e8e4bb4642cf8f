/* SPDX-License-Identifier: MIT */
/*
 * The state: all that a box knows, kept in BPF maps that are pinned under WEIR_PIN_DIR. There,
 * maps/ holds the maps, inner/ the maps inside maps, and progs/ the programs in STATE_PROGRAMS.
 *
 * A struct state has a descriptor for each pin, and holds the lock on the folder. state_open() in
 * control/open.h fills it in. Code above then reads an entry, changes its copy and writes it back,
 * and the BPF programs see the change with their next packet.
 *
 *   state       opens and closes the pins, and marks a change as under way
 *   folders     locks, publishes, exchanges and removes the folders that hold the pins
 *   map         reads and writes one map
 *   inner_maps  makes and pins the maps that are inside other maps
 *   records     loads the entries of jobs, tenants and services
 *   tracer      turns on the programs' events for 'weir trace', and reads them
 */
#pragma once

#include <limits.h>

#include "control/state/map.h"
#include "control/sys/sys.h"
#include "layout.h"

#define STATE_DEFAULT_DIR "/sys/fs/bpf/weir"

/* The process that is a temporary box, and its state's folder within its working directory. */
#define TEMPORARY_PROCESS "weir-box"
#define TEMPORARY_DIR	  "weir"

/* A migration builds a whole state in here. After the exchange it holds the former maps. */
#define ASIDE	   "weir_aside"
#define ASIDE_MAPS ASIDE "/maps"

/* The maps that the control code uses, without their weir_ prefix. */
/* clang-format off */
#define STATE_MAPS(X) \
	X(config) X(counters) X(listeners) X(udp_ports) X(reserved) X(ports) X(egress) X(cursors) \
	X(jobs) X(job_keys) X(job_counts) X(members) X(presence) X(slots) X(jumbos) \
	X(parked) X(tenants) X(tenant_key) X(refusals) \
	X(fanouts) X(uplinks) X(services) X(plans) X(queues) X(queue_ids) X(loads) \
	X(requests) X(board) X(totals) X(latencies) X(twins) \
	X(locals) X(cpus) X(sockets) X(placements) X(clients) X(bonds) X(served) X(unfinished) X(tracer) X(trace) \
	X(firewall) X(parcels) X(receiver) X(evidence)
/* Only its interfaces hold weir_xdp, and weir_batch is not pinned until one needs it. */
#define STATE_PROGRAMS(X) X(finish) X(relay) X(watch) X(select) X(resume) X(receive) X(transmit)
/* clang-format on */

#define STATE_MAP_FIELD(name)	  int name;
#define STATE_PROGRAM_FIELD(name) int name##_prog;

struct state {
	const char *dir;
	int dir_fd;    /* holds the lock */
	bool made_dir; /* closing removes the folder, unless there is a state in it by then */
	bool peeking;  /* it was opened with STATE_PEEK */
	bool aside;    /* a migration is building it, and it serves nothing yet */
	bool present;  /* the descriptors below are open */
	struct weir_config settings; /* a copy of weir_config, which is good only under the lock */
	unsigned int config_id;	     /* tells this instance's programs from another's */
	unsigned int former_config_id; /* the same for those that a migration has yet to replace */
	ino_t config_pin;
	int btf; /* of the maps; negative if the process never had CAP_SYS_ADMIN */
	STATE_PROGRAMS(STATE_PROGRAM_FIELD)
	STATE_MAPS(STATE_MAP_FIELD)
};

enum state_access {
	STATE_READ,
	STATE_INSPECT, /* read, and repair nothing; the state may be absent */
	STATE_PEEK,    /* read with no lock and no repair, so a change may be seen half made */
	STATE_WRITE,
	STATE_CREATE, /* write, making the folder if need be; the state may be absent */
	STATE_REMOVE, /* write; the state may be absent, or have lost pins */
};

const char *state_dir(void);
/* Records the sentence for a caller who may not use that folder, and returns -EPERM. */
int state_no_permission(const char *dir);

/* Makes a state that is closed. state_open() in control/open.h does this, and all that follows. */
void state_init(struct state *state, const char *dir);
/* Opens the pins under a locked folder. Fails with -ESTALE or -EPROTO for another layout. */
int state_open_pins(struct state *state);
void state_close_pins(struct state *state);
/* Opens the pins anew, after a migration has exchanged them. */
int state_reopen(struct state *state);
void state_close(struct state *state);

#define scoped_state __attribute__((cleanup(state_close))) struct state

/* For a process that keeps running: lets others in, until it calls state_lock(). */
void state_unlock(const struct state *state);

int state_reopen_programs(struct state *state);
/* For a long process that needs no program, which would else keep the old ones after an upgrade. */
void state_close_programs(struct state *state);
/*
 * Fails unless the pins are still those that were opened: with -ENOENT if, and only if, Weir was
 * detached. It needs no lock.
 */
int state_check_current(const struct state *state);

int state_save_settings(const struct state *state);
/* These bracket a change. If the process dies between them, the next one repairs that part. */
int state_unsettle(struct state *state, enum weir_unsettled what);
int state_settle(struct state *state, enum weir_unsettled what);

struct pin_path {
	char text[PATH_MAX];
};

struct pin_path state_path(const struct state *state, const char *folder, const char *name);
int state_pin(const struct state *state, const char *folder, const char *name, int fd);
/* Returns a descriptor for the pinned object. */
int state_open_pin(const struct state *state, const char *folder, const char *name);

/* Fails unless the caller is in the network namespace of the attached interfaces. */
int state_check_namespace(const struct state *state);

/* Visits the index of each attached interface, in rising order. */
#define for_each_attached(ifindex, state) for_each_key(ifindex, (state)->ports)
