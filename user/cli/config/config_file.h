/* SPDX-License-Identifier: MIT */
/*
 * Reads a configuration file. A section stands for an "add" command: its heading has the command's
 * words, and its settings are the command's options. So a new option needs no code here.
 */
#pragma once

#include "control/config/config.h"

/* Free the configuration whether or not these succeed. Relative key files are found beside path. */
int config_file_load(struct config **config, const char *path);
int config_file_parse(struct config **config, const char *path, const char *text);

/* Whether a heading with this name is read and written back unchanged. */
bool config_file_can_name(const char *interface);
