// SPDX-License-Identifier: MIT
#include "control/state/state.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "control/sys/netns.h"

struct pin_path state_path(const struct state *state, const char *folder, const char *name)
{
	struct pin_path path;

	snprintf(path.text, sizeof(path.text), "%s/%s%s%s", state->dir, folder, name ? "/" : "",
		 name ?: "");
	return path;
}

int state_no_permission(const char *dir)
{
	return fail(EPERM, "no permission to use the state in %s; run weir as root", dir);
}

const char *state_dir(void)
{
	const char *dir = getenv("WEIR_PIN_DIR");

	return dir && *dir ? dir : STATE_DEFAULT_DIR;
}

int state_pin(const struct state *state, const char *folder, const char *name, int fd)
{
	struct pin_path path = state_path(state, folder, name);

	mkdirat(state->dir_fd, folder, 0700);
	return bpf_obj_pin(fd, path.text) ? fail_errno("cannot pin %s", path.text) : 0;
}

int state_open_pin(const struct state *state, const char *folder, const char *name)
{
	int fd = bpf_obj_get(state_path(state, folder, name).text);

	if (fd == -EACCES || fd == -EPERM)
		return state_no_permission(state->dir);
	if (fd == -ENOENT)
		return fail(ENOENT,
			    "the state in %s has lost %s; run 'weir detach --all' and attach again",
			    state->dir, name);
	return fd >= 0 ? fd : fail_errno("cannot open %s in %s", name, state->dir);
}

/* The settings of another layout may have any size. Of those, only the version is read. */
static int read_settings(int config, struct weir_config *settings, struct bpf_map_info *info)
{
	int err = map_describe(config, info);
	__u32 *value = err ? NULL : calloc(1, info->value_size + sizeof(*settings));

	if (!value)
		return err ?: fail(ENOMEM, "out of memory");
	err = map_get(config, 0, value);
	*settings = (struct weir_config){ .layout_version = *value };
	if (*value == WEIR_LAYOUT_VERSION)
		memcpy(settings, value, sizeof(*settings));
	free(value);
	return err;
}

/* From a migration's exchange until its end, the maps aside are those of the older layout. */
static void find_former_config(struct state *state)
{
	scoped_fd config = bpf_obj_get(state_path(state, ASIDE_MAPS, "weir_config").text);
	struct weir_config settings;
	struct bpf_map_info info;

	if (config >= 0 && !read_settings(config, &settings, &info) &&
	    settings.layout_version < state->settings.layout_version)
		state->former_config_id = info.id;
}

/*
 * Finds the pin's inode, which tells whether it was replaced. It goes through dir_fd, so it needs
 * no write access and sees past whatever has been mounted over the folder.
 */
static int find_config_pin(const struct state *state, ino_t *inode)
{
	struct stat info;

	if (fstatat(state->dir_fd, "maps/weir_config", &info, 0))
		return -errno;
	*inode = info.st_ino;
	return 0;
}

static int open_config(struct state *state)
{
	struct bpf_map_info info;
	int err;

	state->config = state_open_pin(state, "maps", "weir_config");
	err = MIN(state->config, 0) ?: read_settings(state->config, &state->settings, &info);
	if (err)
		return err;
	state->config_id = info.id;
	state->btf = bpf_btf_get_fd_by_id(info.btf_id);
	find_config_pin(state, &state->config_pin);
	find_former_config(state);
	return 0;
}

#define HOW_TO_MIGRATE "run 'weir attach' with any attached interface, or 'weir serve --config'"

static int check_layout(const struct state *state)
{
	const __u32 version = state->settings.layout_version;

	if (version > WEIR_LAYOUT_VERSION)
		return fail(
			EPROTO,
			"the state in %s has layout version %u, and this weir knows version %u; use the weir that made it",
			state->dir, version, WEIR_LAYOUT_VERSION);
	if (version < WEIR_LAYOUT_VERSION)
		return fail(
			ESTALE,
			"the state in %s has layout version %u, and this weir uses version %u; to upgrade it, " HOW_TO_MIGRATE,
			state->dir, version, WEIR_LAYOUT_VERSION);
	if (state->former_config_id)
		return fail(
			ESTALE,
			"an upgrade of the state in %s is unfinished; to finish it, " HOW_TO_MIGRATE,
			state->dir);
	return 0;
}

#define MAP_FIELD(name)	    { "maps", "weir_" #name, offsetof(struct state, name) },
#define PROGRAM_FIELD(name) { "progs", "weir_" #name, offsetof(struct state, name##_prog) },

/* Each pin, and where struct state keeps its descriptor. */
static const struct pin {
	const char *folder, *name;
	size_t offset;
} pins[] = { STATE_MAPS(MAP_FIELD) STATE_PROGRAMS(PROGRAM_FIELD) };

static int *descriptor_of(struct state *state, const struct pin *pin)
{
	return (int *)((char *)state + pin->offset);
}

/* Opens every pin that is not open yet. A temporary box has only those of weir_batch. */
static int open_other_pins(struct state *state)
{
	for (const struct pin *pin = pins; pin < pins + ARRAY_SIZE(pins); pin++) {
		int *fd = descriptor_of(state, pin);

		if (*fd < 0)
			*fd = state_open_pin(state, pin->folder, pin->name);
		if (*fd < 0 && !(*fd == -ENOENT && state->settings.temporary))
			return *fd;
	}
	state->present = true;
	return 0;
}

static void close_folder(struct state *state, const char *folder)
{
	for (const struct pin *pin = pins; pin < pins + ARRAY_SIZE(pins); pin++)
		if (!strcmp(pin->folder, folder))
			close_fd(&(int){ take_fd(descriptor_of(state, pin)) });
}

void state_init(struct state *state, const char *dir)
{
	*state = (struct state){ .dir = dir, .dir_fd = -1, .btf = -1 };
	for (const struct pin *pin = pins; pin < pins + ARRAY_SIZE(pins); pin++)
		*descriptor_of(state, pin) = -1;
}

void state_close_pins(struct state *state)
{
	close_folder(state, "maps");
	close_folder(state, "progs");
	close_fd(&state->btf);
	state->btf = -1;
	state->config_id = state->former_config_id = 0;
	state->present = false;
}

int state_open_pins(struct state *state)
{
	return open_config(state) ?: check_layout(state) ?: open_other_pins(state);
}

int state_reopen(struct state *state)
{
	state_close_pins(state);
	return open_config(state) ?: open_other_pins(state);
}

int state_save_settings(const struct state *state)
{
	return map_set(state->config, 0, &state->settings);
}

static int change_marks(struct state *state, __u32 set, __u32 clear)
{
	int err = map_get(state->config, 0, &state->settings);

	state->settings.writer = getpid();
	state->settings.unsettled = (state->settings.unsettled | set) & ~clear;
	return err ?: state_save_settings(state);
}

int state_unsettle(struct state *state, enum weir_unsettled what)
{
	return change_marks(state, what, 0);
}

int state_settle(struct state *state, enum weir_unsettled what)
{
	return change_marks(state, 0, what);
}

static void end_writing(const struct state *state)
{
	struct weir_config settings;
	const __u32 first = 0;

	/* This avoids map_get(), which could overwrite the sentence of the caller's failure. */
	if (!state->present || state->peeking ||
	    bpf_map_lookup_elem(state->config, &first, &settings) ||
	    settings.writer != (__u32)getpid())
		return;
	settings.writer = 0;
	bpf_map_update_elem(state->config, &first, &settings, BPF_ANY);
}

void state_close(struct state *state)
{
	end_writing(state);
	if (state->made_dir && !state->present)
		rmdir(state->dir);
	state_close_pins(state);
	close_fd(&state->dir_fd);
}

void state_unlock(const struct state *state)
{
	end_writing(state);
	flock(state->dir_fd, LOCK_UN);
}

void state_close_programs(struct state *state)
{
	close_folder(state, "progs");
}

int state_reopen_programs(struct state *state)
{
	state_close_programs(state);
	return open_other_pins(state);
}

int state_check_current(const struct state *state)
{
	struct weir_config settings;
	ino_t pin = 0;
	int err;

	if (map_get(state->config, 0, &settings))
		return -EIO;
	/* Only a detach leaves this mark. If pins vanish without it, the programs still run. */
	if (settings.unsettled & WEIR_UNSETTLED_STATE)
		return fail(ENOENT, "Weir was detached, and %s removed", state->dir);
	err = find_config_pin(state, &pin);
	if (err && err != -ENOENT)
		return fail(-err, "cannot look into %s: %s", state->dir, strerror(-err));
	if (pin != state->config_pin)
		return fail(EIO, "the pins in %s were removed or replaced, with no 'weir detach'",
			    state->dir);
	return 0;
}

int state_check_namespace(const struct state *state)
{
	if (state->settings.netns_cookie == netns_cookie())
		return 0;
	return fail(
		EXDEV,
		"the state in %s belongs to another network namespace; run weir there, or set another WEIR_PIN_DIR",
		state->dir);
}
