/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What jobs and services share: the settings, the interfaces and the addresses. */
#ifndef WEIR_LAYOUT_BOX_H
#define WEIR_LAYOUT_BOX_H

#include <linux/bpf.h>
#include <linux/types.h>

#include "endpoint.h"

#define WEIR_MAX_PORTS	   256
#define WEIR_MAX_LISTENERS 1024
/* The index of lo, in every network namespace. */
#define WEIR_LOOPBACK 1

/* Which frames leave through TC instead of XDP. */
enum weir_relay_mode {
	WEIR_RELAY_NONE,
	/* Those of several buffers, which Linux 6.1 and many drivers cannot redirect. */
	WEIR_RELAY_JUMBO,
	WEIR_RELAY_ALL, /* it cannot take XDP frames. In the settings: some interface cannot */
};

/* What the next process to take the lock must repair, if the last one died while changing it. */
enum weir_unsettled {
	WEIR_UNSETTLED_MAPS = 1,  /* remove what a job, service or queue left half made */
	WEIR_UNSETTLED_PORTS = 2, /* detach the provisional interfaces, and mend modes */
	WEIR_UNSETTLED_STATE = 4, /* remove it all: it was being made, or removed */
};

struct weir_config {
	__u32 layout_version; /* first, in every version */
	enum weir_relay_mode relay;
	__u64 netns_cookie; /* where the interfaces are */
	__u64 build;	    /* a digest of the programs in use; 0 while they are being replaced */
	__u32 watch;	    /* some queue is local, so the interfaces have the TC egress program */
	__u32 merge_port;   /* where results are merged, which needs the TC relay; or 0 */
	__u32 writer;	    /* the process that has locked the state to change it, or 0 */
	enum weir_unsettled unsettled;
	__u32 draining;	       /* the box says that it is not ready, and serves what still comes */
	__u32 loopback_filter; /* the handle of weir_batch on lo, for local members; or 0 */
	__u32 temporary;       /* it is the box of a 'weir run': weir_batch, and no services */
	__u32 max_payload;     /* that its weir_batch was verified for; 0: WEIR_MAX_PAYLOAD */
};

/* All that it takes to address a packet from the box to a peer. */
struct weir_path {
	struct weir_endpoint local;
	struct weir_endpoint peer;
	__u8 next_hop_mac[6];
	__u8 local_mac[6];
	__u16 vlan;	/* 0: untagged */
	__u16 is_local; /* the peer is a member on the box's own host, which TC reaches over lo */
	__u32 ifindex;	/* 0: unresolved */
} __attribute__((aligned(4)));

/* Where Weir's program is on an interface: at XDP in one of three ways, or at TC. */
enum weir_mode {
	WEIR_MODE_NONE,
	WEIR_MODE_NATIVE,
	WEIR_MODE_GENERIC,
	WEIR_MODE_OFFLOAD,
	WEIR_MODE_TC,
	WEIR_MODES
};

/* Which aggregation packets XDP passes up, to a weir_batch that is attached behind it. */
enum weir_passing {
	WEIR_PASS_NONE,
	WEIR_PASS_JUMBO, /* those of runs that got jumbo payloads at TC, and those it cannot read */
	WEIR_PASS_ALL,	 /* in generic mode, where XDP could send nothing without TC anyway */
};

/* Why an interface is off its fastest path. user/control/attach/faults.c says what each means. */
enum weir_fault {
	WEIR_FAULT_HIDDEN = 0x01,
	WEIR_FAULT_NO_REDIRECT = 0x02,
	WEIR_FAULT_NO_TRANSMIT = 0x04,
	WEIR_FAULT_FEW_CHANNELS = 0x08,
	WEIR_FAULT_REFUSED = 0x10,
	WEIR_FAULT_LOST_COPIES = 0x20,
	WEIR_FAULT_MISCUT = 0x40,
};

/* Those that the relay gets around. */
#define WEIR_FAULTS_IN_SENDING                                                       \
	(WEIR_FAULT_NO_REDIRECT | WEIR_FAULT_NO_TRANSMIT | WEIR_FAULT_FEW_CHANNELS | \
	 WEIR_FAULT_REFUSED | WEIR_FAULT_LOST_COPIES)

/* The ways for a result to leave that a device may get wrong. */
enum weir_way {
	WEIR_WAY_BROADCAST,
	WEIR_WAY_BATCH, /* merged results too */
	WEIR_WAYS
};

/* What the programs have counted of one interface's faults. */
struct weir_evidence {
	__u64 hidden;		  /* frames whose start XDP could not read */
	__u64 refused;		  /* times that its driver would not send XDP frames */
	__u64 sampled[WEIR_WAYS]; /* copies of sample results that were sent there */
	__u64 fetched[WEIR_WAYS]; /* those that their members had to fetch again */
};

/* A result whose arrival is being followed: see bpf/allreduce/samples.h. */
struct weir_sample {
	__u32 epoch, seq;
	__u64 polled;  /* the seats that have been told that it is ready */
	__u32 awaited; /* how many of those have yet to fetch it */
	enum weir_way way;
};

/* An attached interface. Here and in the map's name, port is meant as on a switch. */
struct weir_port {
	char name[16];
	__u32 offload_prog_id; /* 0 unless the program is offloaded */
	enum weir_relay_mode needs_relay;
	__u32 owns_qdisc;  /* the filters' clsact qdisc is ours to remove */
	__u32 in_memory;   /* it is a veth or a netkit, whose packets meet no wire */
	__u32 provisional; /* its attach has not finished, or its detach has begun */
	__u32 at_tc;	   /* it has weir_batch, and neither the XDP program nor the relay */
	enum weir_mode forced_mode; /* by the user; with none, Weir picks */
	enum weir_passing passes;
	__u32 faults;	    /* a mask of enum weir_fault */
	__u32 keeps_xdp_tx; /* it needs the relay, but not for frames that go back as they came */
};

enum weir_listener_kind {
	WEIR_LISTENER_AGGREGATION,
	WEIR_LISTENER_SERVICE,
	WEIR_LISTENER_PASSIVE, /* XDP passes its packets: offloaded, or a local server's */
};

/* What an address and port of the box is for. */
struct weir_listener {
	enum weir_listener_kind kind;
	__u32 service;
};

struct weir_port_set {
	__u64 words[65536 / 64];
};

/* The ports that Weir has added to ip_local_reserved_ports. */
struct weir_reserved {
	struct weir_port_set own;
	struct weir_port_set changing; /* being added or removed: Weir's, if they are there */
};

#endif
