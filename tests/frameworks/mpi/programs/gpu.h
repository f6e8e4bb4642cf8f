/* SPDX-License-Identifier: MIT */
/* A stand-in for a GPU's memory, which the CPU faults on, and for an MPI that can reach it. */
#pragma once

#include <stddef.h>

/* A copy of those bytes on the GPU. It is never freed. */
void *gpu_upload(const void *from, size_t bytes);
void gpu_download(void *to, const void *from, size_t bytes);
