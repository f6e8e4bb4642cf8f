/* SPDX-License-Identifier: MIT */
/* One interface of a middlebox, before or after Weir is attached to it. */
#pragma once

#include "control/attach/interfaces.h"
#include "doctor/findings.h"

/* The state may be absent, and the port's record empty. */
void examine_interface(const struct findings *findings, const struct state *state,
		       const struct interface_status *port);
/* The part of that which 'weir status' has no column for, and so gives as notes. */
void examine_frame_handling(const struct findings *findings, const struct state *state,
			    const struct interface_status *port);
