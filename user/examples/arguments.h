/* SPDX-License-Identifier: MIT */
/* The examples' arguments, as the weir command reads its own. A bad one ends the program. */
#pragma once

#include "common/address.h"

#define EXIT_USAGE 2

unsigned int number_argument(const char *flag, const char *text, unsigned int min,
			     unsigned int max);
/* ADDR:PORT, or ADDR:PORT[-PORT] unless last_port is NULL. */
struct weir_endpoint endpoint_argument(const char *text, unsigned int *last_port);
