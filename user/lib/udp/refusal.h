/* SPDX-License-Identifier: MIT */
/* Why a join has not succeeded, as a sentence. */
#pragma once

#include "join.h"

/* Always fails. answer is the latest, or all zeros. network_errno is the socket's last, or 0. */
int refusal_explain(const struct weir_join *request, const struct weir_join *answer,
		    unsigned int waited_ms, int network_errno);
/* The same at the first box of hosts that aggregate, where the ways out are others. */
int refusal_explain_for_hosts(const struct weir_join *request, const struct weir_join *answer,
			      unsigned int waited_ms, int network_errno);
/* Always fails, with why that host will not come: one of WEIR_TRAITS_OF_ABSENCE, or 0 for its key.
 */
int refusal_explain_absence(const struct weir_addr *host, __u8 traits);
