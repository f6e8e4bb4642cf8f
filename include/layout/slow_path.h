/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the BPF programs and the controller exchange for the services' slow path. */
#ifndef WEIR_LAYOUT_SLOW_PATH_H
#define WEIR_LAYOUT_SLOW_PATH_H

#include "layout/box.h"

/* A run of bytes in one of the kernel's structures. A size of 0: this kernel has no such member. */
struct weir_member_span {
	__u32 offset;
	__u32 size;
};

/* Where the running kernel keeps its netfilter hooks, and what its tracepoints name, as its BTF
 * says. */
struct weir_hook_places {
	struct weir_member_span ipv4, ipv6, bridge; /* in struct net: an array of hooks each */
	struct weir_member_span commits;       /* there too: changes with each nftables commit */
	struct weir_member_span devices;       /* there too: the head of the list of devices */
	struct weir_member_span link, ingress; /* in struct net_device */
	struct weir_member_span nsproxy, net;  /* the way from a task to its struct net */
	struct weir_member_span ifindex, device_net; /* in struct net_device */
	struct weir_member_span map_id;		     /* in struct bpf_map */
	/* In struct sk_buff. */
	struct weir_member_span device, arrived_on, tc_index, head, data;
	struct weir_member_span mac_header, network_header, transport_header;
};

/* Values of the kernel's enum skb_drop_reason, which differ between its versions. */
struct weir_kernel_reasons {
	__u32 none, tc_ingress;
	__u32 socket_full, sockets_full; /* one socket's buffer, and the memory for all of them */
};

/* What is known of the host's firewall. The control code fills in places, and BPF the rest. */
struct weir_firewall {
	__u64 look_at_ns; /* when to look at the hooks again */
	__u32 present;	  /* some hook sees what comes in, or that cannot be ruled out */
	__u32 unreadable; /* the hooks cannot be found, so they are taken to be there */
	__u64 changed_ns; /* when it was last seen to have changed, which ends all leases */
	__u64 digest;	  /* of what was last seen */
	__u64 net;	  /* the kernel's address of the box's network namespace */
	struct weir_hook_places places;
	struct weir_kernel_reasons reasons;
	__u32 tag; /* the tc_index of the packets that this box sends from TC without a copy */
};

/* A client's socket, and the service that it talks to. */
struct weir_flow {
	struct weir_endpoint client;
	__u32 service;
};

#define WEIR_MAX_FLOWS	   65536
#define WEIR_FLOW_LEASE_NS 1000000000ULL

/* The firewall let one of the flow's requests in, so the next ones may skip it. */
struct weir_flow_lease {
	__u64 granted_ns;
	__u32 ifindex;
	__u16 vlan;
	__u16 renewing; /* a request has been diverted to renew it */
};

#define WEIR_MAX_NARROW_PATHS 16384
/* As Linux has them: net.ipv4.route.mtu_expires and min_pmtu, and the least that IPv6 allows. */
#define WEIR_PATH_MTU_NS    600000000000ULL
#define WEIR_LEAST_IPV4_MTU 552
#define WEIR_LEAST_IPV6_MTU 1280

/* What a router last said of the path to an address. */
struct weir_path_mtu {
	__u64 until_ns;
	__u32 mtu;
	__u32 reserved;
};

#define WEIR_MAX_FRAGMENTED 4096
/* How long a reply's fragments are waited for. A sender may use an id again, but not this soon. */
#define WEIR_REASSEMBLY_NS 2000000000ULL
#define WEIR_ANY_DATAGRAM  (~0ULL)

/* A fragmented reply; or with WEIR_ANY_DATAGRAM, a server that has sent one. */
struct weir_datagram_key {
	struct weir_addr from, to;
	__u64 id;
};

#define WEIR_PARCEL_RING_BYTES (4 << 20)
/* Enough for the largest frame that drivers take. */
#define WEIR_MAX_PARCEL 16384

enum weir_parcel_kind {
	WEIR_PARCEL_TOO_BIG,  /* a UDP payload, to be sent along path in fragments */
	WEIR_PARCEL_FRAGMENT, /* a piece of a datagram, or all; path leads to its sender */
};

/* The header of a record that the XDP program copies to the controller. The bytes follow. */
struct weir_parcel {
	enum weir_parcel_kind kind;
	struct weir_path path;
	__u32 mtu;
	__u16 udp_check;
	/* Of a fragment. */
	__u16 offset;
	__u32 id;
	__u16 more;
	__u16 request; /* of a first piece: for a local queue, and not a reply */
};

/*
 * The controller injects a request for a local queue into this host's stack with a hop limit of 0,
 * which no router sends on. Its IPv4 id or IPv6 flow label is its queue's CPU. An empty one only
 * tests the firewall, and comes back to the controller's socket.
 */
#define WEIR_INWARD_HOP_LIMIT 0

enum weir_resume_task {
	WEIR_RESUME_REQUEST, /* schedule one that came through the kernel */
	WEIR_RESUME_REPLY,   /* return one that was reassembled */
	WEIR_RESUME_FINISH,  /* a diverted request has been dealt with */
	WEIR_RESUME_MEASURE, /* give the MTU of path */
	WEIR_RESUME_COUNT,   /* count what the controller had to drop */
	WEIR_RESUME_LOOK,    /* look for a firewall */
	WEIR_RESUME_LOCATE,  /* find the calling process's network namespace */
};

/*
 * The start of what the controller runs weir_resume on. A UDP payload follows. The verdict XDP_TX
 * says to send that payload, as the program has left it, along path.
 */
struct weir_resume {
	enum weir_resume_task task;
	__u32 service;
	struct weir_path path; /* in: to the sender; from the kernel, only its endpoints */
	__u32 mtu;	       /* out: of path */
	__u32 proxied;	       /* out: a PROXY header must go first */
	__u32 inward;	    /* out: for a local queue, as though it came in by path's interface */
	__u32 cpu;	    /* out: of that queue */
	__u32 again;	    /* the request has been run before, and told to wait */
	__u32 behind_write; /* its client has a write that is still being replicated */
	__u32 reason;	    /* which of struct weir_drops to count */
	__u32 count;
	__u32 admitted; /* after WEIR_VERDICT_ASK_FIREWALL, the firewall has let its client in */
	/* When the controller's socket was last empty. See give_lease() and finish_diverted(). */
	__u64 empty_at_ns;
};

#endif
