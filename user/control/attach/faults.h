/* SPDX-License-Identifier: MIT */
/*
 * The faults that keep an interface off its fastest path. Some can be read from its driver, which
 * an attach does. The others show only in traffic, where daemon/path_watch.h finds them. Either way
 * they go into the interface's record, and modes.h gives it a path that does without what is
 * broken. A fault stays until the next attach of that interface, so a path never flaps.
 */
#pragma once

#include "control/state/state.h"
#include "control/sys/iface.h"

struct fault {
	enum weir_fault flag;
	const char *word;
	const char *cause; /* a sentence about the interface */
	const char *path;  /* what Weir does instead */
};

/* Ends with a flag of 0. */
extern const struct fault faults_known[];

#define for_each_fault(each, faults)                                            \
	for (const struct fault *(each) = faults_known; (each)->flag; (each)++) \
		if ((faults) & (each)->flag)

struct fault_words {
	char text[96];
};

/* Joined by commas. */
struct fault_words faults_words(__u32 faults);

/* Whether the driver is known to hide frames from XDP, as it is set up now. */
bool faults_will_hide(const struct iface *iface);
/* What the driver says that it cannot send. Many say so truly only while they run a program. */
__u32 faults_in_sending(const struct iface *iface);

/* The path for WEIR_FAULT_MISCUT is a setting of the device. This puts that back, if it applies. */
int faults_restore_device(const struct iface *iface, __u32 faults);
