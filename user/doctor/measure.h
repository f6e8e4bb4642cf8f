/* SPDX-License-Identifier: MIT */
/* 'weir doctor --measure': tries each path to a box that a worker can choose, and reports. */
#pragma once

#include "doctor/measure_path.h"

#define MEASURE_CHECK "measure"

void measure_box(const struct measured_box *target);
