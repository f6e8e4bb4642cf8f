/* SPDX-License-Identifier: MIT */
/* Whether the host has a firewall, which the programs read in the kernel: bpf/net/firewall.h. */
#pragma once

#include "control/state/state.h"

/* Whether the kernel lets a program read its hooks, which in lockdown it may not. */
bool firewall_is_readable(void);
/* Tells a new state's programs where the hooks of the caller's network namespace are. */
int firewall_locate(const struct state *state);

enum firewall_finding {
	FIREWALL_ABSENT,
	FIREWALL_PRESENT,
	FIREWALL_ASSUMED, /* the kernel's hooks cannot be read */
};

enum firewall_finding firewall_find(const struct state *state);
