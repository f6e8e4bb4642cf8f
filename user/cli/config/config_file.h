/* SPDX-License-Identifier: MIT */
/*
 * Reading a configuration file. A section stands for a command: its heading has the command's
 * words, and its settings are the command's options.
 */
#pragma once

#include "control/config/config.h"

/* Free the configuration whether or not these succeed. Key files are found beside path. */
int config_file_load(struct config **config, const char *path);
int config_file_parse(struct config **config, const char *path, const char *text);

/* Whether a heading with this name is read and written back unchanged. */
bool config_file_can_name(const char *interface);
