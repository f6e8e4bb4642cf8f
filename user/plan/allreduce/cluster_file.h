/* SPDX-License-Identifier: MIT */
/*
 * Reading a cluster from its INI file, in which each section is a group of like nodes that name
 * their uplinks. docs/training/placement.md describes the format.
 */
#pragma once

#include "common/inifile.h"
#include "plan/allreduce/cluster.h"

/* The kinds of section to parse the file with. */
extern const struct inifile_kind cluster_sections[];

/* Free the cluster whether or not this succeeds. */
int cluster_read(struct cluster *cluster, const struct inifile *file);
