/* SPDX-License-Identifier: MIT */
/* What bare_bench.c and bare.bpf.c share. */
#pragma once

/*
 * A packet is all zeros, or starts with this mark if the box should send it back. The mark is zero
 * too in ones' complement, so the box can give the packet a checksum without reading its payload.
 */
#define BARE_SEND_BACK 0xffff
