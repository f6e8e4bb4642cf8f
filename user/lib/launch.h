/* SPDX-License-Identifier: MIT */
/*
 * A launch is one start of all of a job's ranks, such as one srun, torchrun or mpirun. Only ranks
 * that name the same launch run together. docs/faults.md says where the name comes from.
 */
#ifndef WEIR_LIB_LAUNCH_H
#define WEIR_LIB_LAUNCH_H

#include <stdint.h>

/* A hash of the given name, or else of what the environment says. 0 if nothing names the launch. */
uint64_t launch_identify(const char *given);

#endif
