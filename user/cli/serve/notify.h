/* SPDX-License-Identifier: MIT */
/* Telling a service manager that the controller is ready, by the protocol of sd_notify(3). */
#pragma once

/* Does nothing unless NOTIFY_SOCKET is set. */
int notify_ready(void);
