/* SPDX-License-Identifier: MIT */
/*
 * Computes the integrity check that wire.h defines, with vector instructions where there are any.
 */
#pragma once

#include <stddef.h>

#include "wire.h"

__u32 check_lines(const weir_word *words, size_t lines);
