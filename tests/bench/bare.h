/* SPDX-License-Identifier: MIT */
/* What bare_bench.c and bare.bpf.c share. */
#pragma once

/*
 * A packet is all zeros, or starts with this. That is zero too in ones' complement, so the box can
 * give it a checksum without reading it.
 */
#define BARE_SEND_BACK 0xffff
