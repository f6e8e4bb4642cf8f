/* SPDX-License-Identifier: MIT */
/* Inquiries are made by libweir, which needs them too. */
#pragma once

#include "lib/internal.h"
