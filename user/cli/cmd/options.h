/* SPDX-License-Identifier: MIT */
/* Reading each noun's options, alike for its command and for its section of a configuration file.
 */
#pragma once

#include "cli/cmd/job_options.h"
#include "control/datapath/hook.h"
#include "control/service/services.h"

int mode_from_args(const struct args *args, enum hook_mode *mode);
int service_from_args(const struct args *args, struct weir_service *config);
/* Only those that can change while it runs. What is not given stays. */
int service_settings_from_args(const struct args *args, struct weir_service *config);
extern const char *const client_address_names[WEIR_CLIENT_ADDRESSES];
/* Adds the group to the copy. */
int group_from_args(const struct args *args, struct service *service);
