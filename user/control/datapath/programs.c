// SPDX-License-Identifier: MIT
#include "control/datapath/programs.h"

#include <bpf/bpf.h>
#include <sodium.h>
#include <xdp/libxdp.h>

#include "batch.skel.h"
#include "common/variable.h"
#include "control/datapath/features.h"
#include "control/datapath/firewall.h"
#include "control/state/folders.h"
#include "control/state/inner_maps.h"
#include "control/sys/netns.h"
#include "layout/slow_path.h"
#include "losses.skel.h"
#include "weir.skel.h"

#define KERNEL_SAYS "Kernel error message: "
#define BATCH_NAME  "weir_batch"

/* The thread that answers HTTP looks for filters too. */
static _Thread_local char logged_cause[256];
static _Thread_local bool kernel_explained;

/* libbpf and libxdp return only an errno, so the real cause is taken from their log. */
static int take_log(enum libbpf_print_level level, const char *format, va_list args)
{
	char line[sizeof(logged_cause)];
	const char *said;
	va_list copy;

	va_copy(copy, args);
	if (strcmp(variable_text("WEIR_DEBUG") ?: "0", "0") != 0)
		vfprintf(stderr, format, copy);
	va_end(copy);
	if (level == LIBBPF_DEBUG)
		return 0;
	vsnprintf(line, sizeof(line), format, args);
	said = strstr(line, KERNEL_SAYS);
	if (said)
		said += strlen(KERNEL_SAYS);
	else if (strstr(line, "BEGIN PROG LOAD LOG"))
		said = "the kernel refused the program; Weir needs the BPF of Linux 6.1 or later, and WEIR_DEBUG=1 shows why";
	else if (strstr(line, "Existing dispatcher version"))
		said = line;
	else if (strstr(line, "xdp-dispatcher.o"))
		said = "libxdp cannot find its xdp-dispatcher.o; reinstall libxdp";
	if (!said)
		return 0;
	kernel_explained = strstr(line, KERNEL_SAYS) != NULL;
	snprintf(logged_cause, sizeof(logged_cause), "%.*s", (int)strcspn(said, "\n"), said);
	return 0;
}

static int take_libxdp_log(enum libxdp_print_level level, const char *format, va_list args)
{
	return take_log(level == LIBXDP_DEBUG ? LIBBPF_DEBUG : LIBBPF_WARN, format, args);
}

void programs_capture_log(void)
{
	logged_cause[0] = '\0';
	libbpf_set_print(take_log);
	libxdp_set_print(take_libxdp_log);
}

const char *programs_failure_text(int err)
{
	if (err == -EPERM && !logged_cause[0])
		return "not permitted; run weir as root, outside any user namespace";
	return logged_cause[0] ? logged_cause : strerror(-err);
}

bool programs_driver_refused(int err)
{
	if (logged_cause[0])
		return kernel_explained && err != -EBUSY && err != -EEXIST;
	return err == -EOPNOTSUPP || err == -EINVAL || err == -ERANGE || err == -ENOSPC;
}

static __u64 digest_of(const void *(*elf_bytes)(size_t *length))
{
	static const unsigned char no_key[crypto_shorthash_KEYBYTES];
	size_t length;
	const void *bytes = elf_bytes(&length);
	__u64 digest;

	crypto_shorthash((unsigned char *)&digest, bytes, length, no_key);
	return digest;
}

__u64 programs_build(void)
{
	return (digest_of(weir_bpf__elf_bytes) ^ digest_of(batch_bpf__elf_bytes) ^
		digest_of(losses_bpf__elf_bytes)) |
	       1;
}

/* scratch is a map that the object keeps to itself, or NULL. */
static int reuse_maps(const struct state *state, struct bpf_object *object,
		      const struct bpf_map *scratch)
{
	struct bpf_map *map;

	bpf_object__for_each_map(map, object) {
		struct pin_path path = state_path(state, "maps", bpf_map__name(map));
		scoped_fd fd = -1;

		if (bpf_map__is_internal(map) || map == scratch)
			continue;
		fd = bpf_obj_get(path.text);
		if (fd < 0 || bpf_map__reuse_fd(map, fd))
			return fail_errno("cannot use %s", path.text);
	}
	return 0;
}

void programs_close(struct weir_bpf **object)
{
	weir_bpf__destroy(*object);
	*object = NULL;
}

struct weir_bpf *programs_open(const struct state *state, enum program_set set)
{
	struct bpf_program *program;
	struct weir_bpf *object;

	programs_capture_log();
	object = weir_bpf__open();
	if (!object) {
		set_errno_error("cannot open the built-in BPF programs");
		return NULL;
	}
	bpf_object__for_each_program(program, object->obj)
		bpf_program__set_autoload(program, set & PROGRAMS_PINNED);
	bpf_program__set_autoload(object->progs.weir_xdp,
				  set & (PROGRAMS_XDP | PROGRAMS_GENERIC_XDP));
	/*
	 * In generic mode the kernel hands a program without this flag any frame in one piece. For
	 * one with it, Linux 6.12.117 makes a copy that lacks the length of the MAC header, so the
	 * relay would not find its mark.
	 */
	if (set != PROGRAMS_GENERIC_XDP)
		bpf_program__set_flags(object->progs.weir_xdp, BPF_F_XDP_HAS_FRAGS);
	object->rodata->kernel_is_readable = set && firewall_is_readable();
	if (state && reuse_maps(state, object->obj, NULL))
		programs_close(&object);
	return object;
}

static int explain_load(int err)
{
	struct feature_name missing = { "" };

	if (!err)
		return 0;
	/* Without the privileges, every feature would seem to be missing. */
	if (err != -EPERM)
		missing = features_find_missing();
	if (missing.text[0])
		return fail(
			-err,
			"cannot load the BPF programs: the kernel lacks %s; use Linux 6.1 or later, or a kernel with its BPF backported",
			missing.text);
	return fail(-err, "cannot load the BPF programs: %s", programs_failure_text(err));
}

static int load(struct weir_bpf *object)
{
	return explain_load(weir_bpf__load(object));
}

struct weir_bpf *programs_load(const struct state *state, enum program_set set)
{
	struct weir_bpf *object = programs_open(state, set);

	if (object && load(object))
		programs_close(&object);
	return object;
}

/* programs_use_state() knows a program by its weir_config, which the program need not read. */
static int bind_to_state(int config, const struct bpf_program *program)
{
	return explain_load(bpf_prog_bind_map(bpf_program__fd(program), config, NULL));
}

static struct batch_bpf *open_batch(void)
{
	struct batch_bpf *object;

	programs_capture_log();
	object = batch_bpf__open();
	if (object)
		bpf_map__set_max_entries(object->maps.weir_segments,
					 MAX(libbpf_num_possible_cpus(), 1));
	else
		set_errno_error("cannot open the built-in BPF programs");
	return object;
}

struct batch_bpf *programs_load_batch(const struct state *state)
{
	struct batch_bpf *object = open_batch();

	if (object && !reuse_maps(state, object->obj, object->maps.weir_segments) &&
	    !explain_load(batch_bpf__load(object)) &&
	    !bind_to_state(state->config, object->progs.weir_batch))
		return object;
	batch_bpf__destroy(object);
	return NULL;
}

/* A pin cannot be overwritten, so a new program is pinned here and renamed over the old. */
static struct pin_path next_path(const struct state *state)
{
	return state_path(state, "progs", "weir_next");
}

void programs_sweep(const struct state *state)
{
	unlink(next_path(state).text);
}

static int pin_as(const struct state *state, const char *name, int fd)
{
	struct pin_path path = state_path(state, "progs", name);
	struct pin_path next = next_path(state);

	programs_sweep(state);
	if (bpf_obj_pin(fd, next.text) || rename(next.text, path.text))
		return fail_errno("cannot pin %s", path.text);
	return 0;
}

static int repin(const struct state *state, const struct bpf_program *program)
{
	return pin_as(state, bpf_program__name(program), bpf_program__fd(program));
}

/*
 * Attaches the programs of bpf/losses.bpf.c, in the place of any earlier ones, by links that are
 * pinned with the programs. A kernel that refuses them goes without, which is no failure.
 */
static void attach_losses(const struct state *state)
{
	struct losses_bpf *object = losses_bpf__open();
	struct bpf_program *program;

	if (!object)
		return;
	object->rodata->kernel_is_readable = true;
	if (!reuse_maps(state, object->obj, NULL) && !losses_bpf__load(object)) {
		bpf_object__for_each_program(program, object->obj) {
			struct bpf_link *link = bpf_program__attach(program);

			if (link)
				pin_as(state, bpf_program__name(program), bpf_link__fd(link));
			bpf_link__destroy(link);
		}
	}
	losses_bpf__destroy(object);
}

bool programs_count_losses(const struct state *state)
{
	struct weir_firewall kernel;

	return !access(state_path(state, "progs", "weir_lost_xmit").text, F_OK) &&
	       !map_get(state->firewall, 0, &kernel) && kernel.net;
}

int programs_repin(struct state *state, const struct weir_bpf *object)
{
	struct bpf_program *program;
	int err = 0;

	bpf_object__for_each_program(program, object->obj)
		if (!err && program != object->progs.weir_xdp)
			err = repin(state, program);
	if (!err)
		attach_losses(state);
	return err ?: state_reopen_programs(state);
}

int programs_repin_batch(const struct state *state, const struct batch_bpf *object)
{
	struct pin_path path = state_path(state, "progs", BATCH_NAME);

	if (object)
		return repin(state, object->progs.weir_batch);
	return unlink(path.text) && errno != ENOENT ? fail_errno("cannot remove %s", path.text) : 0;
}

bool programs_have_batch(const struct state *state)
{
	return !access(state_path(state, "progs", BATCH_NAME).text, F_OK);
}

int programs_open_batch(const struct state *state)
{
	int fd = state_open_pin(state, "progs", BATCH_NAME), err;
	struct batch_bpf *object;

	if (fd != -ENOENT)
		return fd;
	object = programs_load_batch(state);
	err = object ? programs_repin_batch(state, object) : -EIO;
	batch_bpf__destroy(object);
	return err ?: state_open_pin(state, "progs", BATCH_NAME);
}

static struct weir_config new_config(void)
{
	return (struct weir_config){ .layout_version = WEIR_LAYOUT_VERSION,
				     .netns_cookie = netns_cookie(),
				     .writer = getpid() };
}

static int pin_all(const struct state *state, struct bpf_object *object)
{
	struct bpf_program *program;
	struct bpf_map *map;
	int err = 0;

	bpf_object__for_each_program(program, object)
		if (!err && bpf_program__autoload(program))
			err = state_pin(state, "progs", bpf_program__name(program),
					bpf_program__fd(program));
	bpf_object__for_each_map(map, object)
		if (!err && !bpf_map__is_internal(map))
			err = state_pin(state, "staging", bpf_map__name(map), bpf_map__fd(map));
	return err;
}

static int build_state(const struct state *state, struct weir_bpf *object)
{
	struct weir_config config = new_config();
	int err;

	config.build = programs_build();
	config.unsettled = WEIR_UNSETTLED_STATE;
	err = load(object) ?: map_set(bpf_map__fd(object->maps.weir_config), 0, &config);
	if (!err)
		err = inner_put_devmap(state, bpf_map__fd(object->maps.weir_egress), 0,
				       BPF_MAP_TYPE_DEVMAP_HASH, "weir_egress_dev", WEIR_MAX_PORTS);
	return err ?: pin_all(state, object->obj);
}

int programs_create_temporary_state(struct state *state, unsigned int max_payload)
{
	struct batch_bpf *object = open_batch();
	struct weir_config config = new_config();
	int err;

	if (!object)
		return -EIO;
	config.temporary = true;
	config.max_payload = object->rodata->max_payload = max_payload;
	/* Nothing reads these two. */
	bpf_map__set_max_entries(object->maps.weir_trace, getpagesize());
	bpf_map__set_max_entries(object->maps.weir_unfinished, 1);
	err = explain_load(batch_bpf__load(object));
	err = err ?: map_set(bpf_map__fd(object->maps.weir_config), 0, &config);
	err = err ?: bind_to_state(bpf_map__fd(object->maps.weir_config), object->progs.weir_batch);
	err = err ?: pin_all(state, object->obj);
	batch_bpf__destroy(object);
	return err ?: state_publish(state);
}

int programs_create_state(struct state *state)
{
	struct weir_bpf *object = programs_open(NULL, PROGRAMS_PINNED);
	int err = object ? state_remove(state) : -EIO;

	err = err ?: build_state(state, object);
	weir_bpf__destroy(object);
	err = err ?: state_publish(state) ?: firewall_locate(state);
	if (!err)
		attach_losses(state);
	return err;
}

__u32 programs_id(int program)
{
	struct bpf_prog_info info = { 0 };

	if (program >= 0)
		bpf_obj_get_info_by_fd(program, &info, &(__u32){ sizeof(info) });
	return info.id;
}

bool programs_use_state(const struct state *state, __u32 prog_id)
{
	scoped_fd config = map_open_of_program(prog_id, "weir_config");
	struct bpf_map_info info;

	return config >= 0 && !map_describe(config, &info) &&
	       (info.id == state->config_id || info.id == state->former_config_id);
}
