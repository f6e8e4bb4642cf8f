// SPDX-License-Identifier: MIT
#include "control/datapath/features.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "control/sys/sys.h"

static const enum bpf_prog_type program_types[] = { BPF_PROG_TYPE_XDP, BPF_PROG_TYPE_SCHED_CLS,
						    BPF_PROG_TYPE_SK_REUSEPORT,
						    BPF_PROG_TYPE_SK_LOOKUP };
static const enum bpf_map_type map_types[] = { BPF_MAP_TYPE_DEVMAP_HASH, BPF_MAP_TYPE_CPUMAP,
					       BPF_MAP_TYPE_REUSEPORT_SOCKARRAY,
					       BPF_MAP_TYPE_RINGBUF };

#define HELPER(type, name)                                   \
	{                                                    \
		BPF_PROG_TYPE_##type, BPF_FUNC_##name, #name \
	}

/* The youngest of those that the programs call. */
static const struct {
	enum bpf_prog_type type;
	enum bpf_func_id id;
	const char *name;
} helpers[] = {
	HELPER(SCHED_CLS, redirect_neigh),
	HELPER(XDP, check_mtu),
	HELPER(XDP, loop),
	HELPER(XDP, xdp_get_buff_len),
	HELPER(XDP, xdp_load_bytes),
	HELPER(XDP, map_lookup_percpu_elem),
};

static bool takes_xdp_frags(void)
{
	const struct bpf_insn nothing[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0 },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	LIBBPF_OPTS(bpf_prog_load_opts, opts, .prog_flags = BPF_F_XDP_HAS_FRAGS);
	scoped_fd program = bpf_prog_load(BPF_PROG_TYPE_XDP, NULL, "Dual MIT/GPL", nothing,
					  ARRAY_SIZE(nothing), &opts);

	return program >= 0;
}

static struct feature_name named(const char *kind, const char *name)
{
	struct feature_name feature;

	snprintf(feature.text, sizeof(feature.text), "%s%s", kind, name);
	return feature;
}

struct feature_name features_find_missing(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(program_types); i++)
		if (libbpf_probe_bpf_prog_type(program_types[i], NULL) != 1)
			return named("BPF programs of type ",
				     libbpf_bpf_prog_type_str(program_types[i]));
	for (size_t i = 0; i < ARRAY_SIZE(map_types); i++)
		if (libbpf_probe_bpf_map_type(map_types[i], NULL) != 1)
			return named("BPF maps of type ", libbpf_bpf_map_type_str(map_types[i]));
	for (size_t i = 0; i < ARRAY_SIZE(helpers); i++)
		if (libbpf_probe_bpf_helper(helpers[i].type, helpers[i].id, NULL) != 1)
			return named("the BPF helper bpf_", helpers[i].name);
	return named("", takes_xdp_frags() ? "" : "multi-buffer XDP (BPF_F_XDP_HAS_FRAGS)");
}
