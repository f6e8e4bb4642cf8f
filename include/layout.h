/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The layout of the pinned maps: docs/operate/bpftool.md shows them. Each value has one writer, the
 * control code or the programs, unless it holds a lock. Numbers are in host order, so that dumps
 * read well.
 */
#ifndef WEIR_LAYOUT_H
#define WEIR_LAYOUT_H

#include "counters.h"
#include "layout/box.h"
#include "layout/job.h"
#include "layout/measures.h"
#include "layout/request.h"
#include "layout/service.h"

/*
 * Raise this with any change to those: reusing a pinned map compares only its sizes. Older states
 * are read by their fields' names (user/control/migrate/stored.h), so a field that holds what an
 * operator has set keeps its name and meaning, and zero in a new field must mean its default.
 */
#define WEIR_LAYOUT_VERSION 2

#endif
