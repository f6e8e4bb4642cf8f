/* SPDX-License-Identifier: MIT */
/* Getting hold of another process's UDP sockets, as root may. */
#pragma once

#include "control/sys/sys.h"

/*
 * Opens the sockets that what is sent to endpoint reaches, in the order of their process ids and
 * descriptors. Returns how many there are, and opens none unless that is from 1 to most.
 */
int sockets_open(const struct weir_endpoint *endpoint, int *fds, int most);
void sockets_close(const int *fds, int count);
