/* SPDX-License-Identifier: MIT */
/*
 * A launch is one start of all of a job's ranks, such as one srun, torchrun or mpirun. Only ranks
 * that name the same launch run together. docs/training/launches.md says where the name comes from.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * A hash of the given name, or else of what the environment says about a job of so many ranks.
 * 0 if nothing names the launch.
 */
uint64_t launch_identify(const char *given, unsigned int size);
/* The name that a run's ranks use at a later stripe or a standby, so that no others join them. */
uint64_t launch_after(uint64_t launch, uint32_t run);

/*
 * How many ranks the launcher has put on this host, if it has started a job of that size; else 0.
 * Where it says only that they are on several hosts, this is 1.
 */
unsigned int launch_host_ranks(unsigned int size);

/* SipHash of some bytes, keyed by two numbers. It gives every rank the same name for a thing. */
uint64_t keyed_hash(const void *bytes, size_t length, uint64_t first, uint64_t second);
