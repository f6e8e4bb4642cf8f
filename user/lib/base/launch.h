/* SPDX-License-Identifier: MIT */
/*
 * A launch is one start of all of a job's ranks, such as one srun, torchrun or mpirun. Only ranks
 * that name the same launch run together. docs/training/launches.md says where the name comes from.
 */
#pragma once

#include <stdint.h>

/*
 * A hash of the given name, or else of what the environment says about a job of so many ranks.
 * 0 if nothing names the launch.
 */
uint64_t launch_identify(const char *given, unsigned int size);
/* What the ranks of a run call themselves at a further box, so that no others join them there. */
uint64_t launch_after(uint64_t launch, uint32_t run);
