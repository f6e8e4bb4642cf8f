/* SPDX-License-Identifier: MIT */
/* The integrity check of wire.h, as fast as this CPU can do it. */
#pragma once

#include <stddef.h>

#include "wire.h"

__u32 check_lines(const weir_word *words, size_t lines);
