/* SPDX-License-Identifier: MIT */
/*
 * What the programs need of the kernel. Its version does not tell, since distributions backport
 * BPF: RHEL 9's 5.14 has features of much later kernels.
 */
#pragma once

struct feature_name {
	char text[64]; /* empty: none */
};

/* Tries each feature, and names the first that is missing. The caller must be able to load. */
struct feature_name features_find_missing(void);
