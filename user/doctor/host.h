/* SPDX-License-Identifier: MIT */
/* Whether this host can be a middlebox: its kernel, the caller's privileges, and bpffs. */
#pragma once

#include "doctor/findings.h"

#define FIX_AS_ROOT fix_here("sudo weir doctor")

void examine_host(const struct findings *findings);
