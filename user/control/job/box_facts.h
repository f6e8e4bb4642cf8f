/* SPDX-License-Identifier: MIT */
/* The box's side of 'weir doctor --measure'. It names no job, tenant, service or other host. */
#pragma once

#include "common/facts.h"
#include "control/job/join_io.h"

/* ifindex is the interface by which the asker is reached. */
int box_facts_collect(const struct join_io *io, __u32 ifindex, struct facts *facts);
