/* SPDX-License-Identifier: MIT */
/*
 * The pinned state, and the lock that makes each change to it whole. It lives under WEIR_PIN_DIR:
 * maps/ holds the maps, inner/ the maps inside them, and progs/ the programs that finish what the
 * XDP program starts.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "common/error.h"
#include "common/util.h"
#include "layout.h"

#define STATE_DEFAULT_DIR "/sys/fs/bpf/weir"

/* A migration builds a whole state in here. After the exchange it holds the former maps. */
#define ASIDE	   "weir_aside"
#define ASIDE_MAPS ASIDE "/maps"

/* The maps that the control code uses, without their weir_ prefix. */
/* clang-format off */
#define STATE_MAPS(X) \
	X(config) X(counters) X(listeners) X(udp_ports) X(reserved) X(ports) X(egress) X(cursors) \
	X(jobs) X(job_keys) X(job_counts) X(members) X(presence) X(slots) \
	X(parked) X(tenants) X(tenant_key) X(refusals) \
	X(fanouts) X(uplinks) X(services) X(plans) X(queues) X(queue_ids) X(loads) \
	X(requests) X(board) X(totals) X(latencies) X(twins) \
	X(locals) X(cpus) X(sockets) X(placements) X(clients) X(bonds) X(served) X(unfinished) X(tracer) X(trace) \
	X(firewall) X(parcels) X(receiver)
/* The programs other than the one at the XDP hook. */
#define STATE_PROGRAMS(X) X(finish) X(relay) X(watch) X(select) X(resume) X(receive) X(transmit)
/* clang-format on */

#define STATE_MAP_FIELD(name)	  int name;
#define STATE_PROGRAM_FIELD(name) int name##_prog;

struct state {
	const char *dir;
	int dir_fd; /* holds the lock */
	bool made_dir;
	bool peeking;
	bool aside;   /* a migration is building it, and it serves nothing yet */
	bool present; /* the descriptors below are open */
	struct weir_config settings;
	unsigned int config_id;	       /* tells this instance's programs from another's */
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

/* For a process that stays: lets others in between its own changes. */
void state_unlock(const struct state *state);

int state_reopen_programs(struct state *state);
/* For a process that stays and has no use for them, so that it keeps none alive past an upgrade. */
void state_close_programs(struct state *state);
/*
 * Fails unless the pins are still those that were opened: with -ENOENT if, and only if, Weir was
 * detached. It needs no lock.
 */
int state_check_current(const struct state *state);

/* If the process dies between these two, the next one repairs that part. */
int state_unsettle(struct state *state, enum weir_unsettled what);
int state_settle(struct state *state, enum weir_unsettled what);

struct pin_path {
	char text[PATH_MAX];
};

struct pin_path state_path(const struct state *state, const char *folder, const char *name);
int state_pin(const struct state *state, const char *folder, const char *name, int fd);
/* Returns a descriptor. */
int state_open_pin(const struct state *state, const char *folder, const char *name);

/* Fails unless the caller is in the network namespace of the attached interfaces. */
int state_check_namespace(const struct state *state);

/* Fills in up to WEIR_MAX_PORTS attached interfaces, by rising index, and returns how many. */
int state_interfaces(const struct state *state, __u32 *indexes);
