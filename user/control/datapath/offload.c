// SPDX-License-Identifier: MIT
#include "control/datapath/offload.h"

#include <bpf/bpf.h>
#include <linux/if_link.h>

#include "control/datapath/programs.h"
#include "control/state/inner_maps.h"
#include "control/state/records.h"
#include "offload.skel.h"

#define NO_AGGREGATION \
	"an offloaded NIC cannot aggregate, since its programs can neither lock a slot nor read back a sum"

struct hw_maps {
	int listen, types, cells;
};

/* The id of the program that the state records for the NIC, or 0 if it is not offloaded. */
static __u32 recorded_program(const struct state *state, __u32 ifindex)
{
	struct weir_port record;

	return map_get(state->ports, ifindex, &record) ? 0 : record.offload_prog_id;
}

static int count_attached(const struct state *state, bool offloaded)
{
	int count = 0;

	for_each_attached(ifindex, state)
		count += !!recorded_program(state, ifindex) == offloaded;
	return count;
}

int offload_check_jobs(const struct state *state)
{
	if (count_attached(state, true) && !count_attached(state, false))
		return fail(EOPNOTSUPP, NO_AGGREGATION "; attach with --mode native for jobs");
	return 0;
}

int offload_check_queue(const struct state *state, unsigned int queue)
{
	struct iface iface;

	if (!count_attached(state, true))
		return fail(
			EOPNOTSUPP,
			"receive queues need an interface that is attached with --mode offload");
	for_each_attached(ifindex, state)
		if (recorded_program(state, ifindex) && !iface_by_index(ifindex, &iface) &&
		    iface_receive_queues(&iface) && queue >= iface_receive_queues(&iface))
			return fail(ERANGE, "%s has only %u receive queues; 'ethtool -L' adds more",
				    iface.name, iface_receive_queues(&iface));
	return 0;
}

static int load_onto(struct offload_bpf *object, const struct iface *iface)
{
	struct bpf_map *map;
	int err;

	bpf_program__set_ifindex(object->progs.weir_offload, iface->index);
	bpf_object__for_each_map(map, object->obj)
		bpf_map__set_ifindex(map, iface->index);
	programs_capture_log();
	err = offload_bpf__load(object);
	if (!err || err == -EPERM)
		return err ? fail(-err, "%s", programs_failure_text(err)) : 0;
	return fail(
		EOPNOTSUPP,
		"its driver does not take offloaded XDP (%s); that needs a Netronome card with the nfp driver and its BPF firmware, so use --mode native",
		programs_failure_text(err));
}

int offload_record(const struct state *state, __u32 ifindex, const struct offload_bpf *object)
{
	struct bpf_prog_info info = { 0 };
	__u32 length = sizeof(info);
	struct weir_port record;
	struct bpf_map *map;
	int err = map_get(state->ports, ifindex, &record);

	if (!err &&
	    bpf_obj_get_info_by_fd(bpf_program__fd(object->progs.weir_offload), &info, &length))
		err = fail_errno("cannot inspect the offload program");
	bpf_object__for_each_map(map, object->obj)
		err = err ?: inner_pin(state, bpf_map__name(map), ifindex, bpf_map__fd(map));
	record.offload_prog_id = info.id;
	return err ?: map_set(state->ports, ifindex, &record);
}

static const char *const hw_map_names[] = { "weir_hw_listen", "weir_hw_types", "weir_hw_cells" };

void offload_forget(const struct state *state, __u32 ifindex)
{
	for (size_t i = 0; i < ARRAY_SIZE(hw_map_names); i++)
		inner_unpin(state, hw_map_names[i], ifindex);
}

int offload_share_maps(const struct state *to, const struct state *from, __u32 ifindex)
{
	int err = 0;

	for (size_t i = 0; i < ARRAY_SIZE(hw_map_names) && !err; i++) {
		scoped_fd map = inner_open_pin(from, hw_map_names[i], ifindex);

		err = map < 0 ? map : inner_pin(to, hw_map_names[i], ifindex, map);
	}
	return err;
}

static int attach_to_nic(const struct iface *iface, int program)
{
	int err = bpf_xdp_attach((int)iface->index, program,
				 XDP_FLAGS_HW_MODE | XDP_FLAGS_UPDATE_IF_NOEXIST, NULL);

	return err ? fail(-err, "the NIC refuses the program: %s", programs_failure_text(err)) : 0;
}

int offload_attach(const struct state *state, const struct iface *iface)
{
	struct offload_bpf *object;
	int err;

	/* Jobs need another interface that is not offloaded, and this one still counts as such. */
	if (jobs_exist(state) && count_attached(state, false) < 2)
		return fail(EOPNOTSUPP,
			    "there are jobs, and " NO_AGGREGATION "; use --mode native");
	object = offload_bpf__open();
	if (!object)
		return fail_errno("cannot open the built-in offload program");
	err = load_onto(object, iface);
	err = err ?: offload_record(state, iface->index, object);
	err = err ?: attach_to_nic(iface, bpf_program__fd(object->progs.weir_offload));
	offload_bpf__destroy(object);
	return err;
}

int offload_detach(__u32 ifindex)
{
	int err = bpf_xdp_detach((int)ifindex, XDP_FLAGS_HW_MODE, NULL);

	return err ? fail(-err, "%s", programs_failure_text(err)) : 0;
}

__u32 offload_program(const struct state *state, __u32 ifindex)
{
	__u32 recorded = recorded_program(state, ifindex), id = 0;

	if (recorded)
		bpf_xdp_query_id((int)ifindex, XDP_FLAGS_HW_MODE, &id);
	return id == recorded ? id : 0;
}

static bool is_steered(const struct service *service)
{
	return service->config.protocol && service->config.policy != WEIR_POLICY_HASH &&
	       service->plan.count &&
	       service->queues[service->plan.order[0]].kind == WEIR_QUEUE_RECEIVE;
}

/* Each group has a row of cells in weir_hw_cells, and each cell names one receive queue. */
static struct weir_hw_group hw_group(const struct service *service, unsigned int group)
{
	return (struct weir_hw_group){
		.first_cell = (service->index * WEIR_MAX_GROUPS + group) * WEIR_HW_MAX_QUEUES,
		.count = service->plan.groups[group].count,
	};
}

static int write_cells(const struct hw_maps *maps, const struct service *service)
{
	const struct weir_plan *plan = &service->plan;
	int err = 0;

	for (unsigned int group = 0; group < WEIR_MAX_GROUPS; group++) {
		const __u16 *order = plan->order + plan->groups[group].first;
		struct weir_hw_group row = hw_group(service, group);

		for (unsigned int i = 0; i < row.count && plan->groups[group].name[0] && !err; i++)
			err = map_set(maps->cells, row.first_cell + i,
				      &service->queues[order[i]].path.peer.port);
	}
	return err;
}

static __u64 type_value(const struct service *service, unsigned int type)
{
	bool wide = service->config.type_at.length > 1 && type >= WEIR_FIRST_WIDE_TYPE &&
		    type != WEIR_OTHER_TYPE;

	return wide ? service->plan.wide_types[type - WEIR_FIRST_WIDE_TYPE] : type;
}

static bool has_own_group(const struct service *service, __u64 value)
{
	for (unsigned int type = 0; type < WEIR_MAX_TYPES && is_steered(service); type++)
		if (service->plan.type_group[type] && type_value(service, type) == value)
			return true;
	return false;
}

/* Cells first, and the listener last, so that no entry leads to one that is yet to be written. */
static int write_service(const struct hw_maps *maps, const struct service *service)
{
	const struct weir_hw_service listener = { service->index, service->config.protocol,
						  service->config.type_at,
						  hw_group(service, WEIR_DEFAULT_GROUP) };
	int err = write_cells(maps, service);

	for (unsigned int type = 0; type < WEIR_MAX_TYPES && !err; type++) {
		const struct weir_hw_type key = { type_value(service, type), service->index, 0 };
		struct weir_hw_group group = hw_group(service, service->plan.type_group[type]);

		if (service->plan.type_group[type] != WEIR_DEFAULT_GROUP)
			err = map_update(maps->types, &key, &group);
	}
	return err ?: map_update(maps->listen, &service->config.listen, &listener);
}

static int sync_maps(const struct state *state, const struct hw_maps *maps)
{
	struct weir_endpoint listens[WEIR_MAX_SERVICES];
	struct weir_hw_type types[WEIR_HW_MAX_TYPES];
	int listen_count = map_keys(maps->listen, listens, sizeof(*listens), WEIR_MAX_SERVICES);
	int type_count = map_keys(maps->types, types, sizeof(*types), WEIR_HW_MAX_TYPES);
	struct weir_hw_service listener;
	struct service service;
	int err = 0;

	for (__u32 index = 0; index < WEIR_MAX_SERVICES && !err; index++) {
		err = service_load(&service, state, index);
		for (int i = 0; i < listen_count && !err && !is_steered(&service); i++)
			if (!map_lookup(maps->listen, &listens[i], &listener) &&
			    listener.index == index)
				err = map_delete(maps->listen, &listens[i]);
		for (int i = 0; i < type_count && !err; i++)
			if (types[i].service == index && !has_own_group(&service, types[i].value))
				err = map_delete(maps->types, &types[i]);
		if (!err && is_steered(&service))
			err = write_service(maps, &service);
	}
	return err;
}

static int sync_nic(const struct state *state, __u32 ifindex)
{
	scoped_fd listen = inner_open_pin(state, "weir_hw_listen", ifindex);
	scoped_fd types = inner_open_pin(state, "weir_hw_types", ifindex);
	scoped_fd cells = inner_open_pin(state, "weir_hw_cells", ifindex);
	int err = MIN(MIN(listen, types), MIN(cells, 0));

	err = err ?: sync_maps(state, &(struct hw_maps){ listen, types, cells });
	/* A NIC that is gone has no maps to keep up. */
	return err == -ENODEV ? 0 : err;
}

int offload_sync(const struct state *state)
{
	int err = 0;

	for_each_attached(ifindex, state)
		if (!err && recorded_program(state, ifindex))
			err = sync_nic(state, ifindex);
	return err;
}
