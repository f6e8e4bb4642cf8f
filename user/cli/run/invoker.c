// SPDX-License-Identifier: MIT
/*
 * The user who typed 'sudo weir run'. sudo drops most variables and replaces PATH, but its own
 * process still has them, so they are read from there. They go only to the command, which runs as
 * that user. This process takes none into its own environment, where they could steer root.
 */
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/capability.h>
#include <sys/stat.h>

#include "cli/run/run.h"
#include "common/number.h"
#include "common/variable.h"

/* The index of the variable that an entry NAME=VALUE or a NAME stands for, or else their number. */
static size_t find_variable(const struct invoker *invoker, const char *entry)
{
	const size_t length = strcspn(entry, "=");
	size_t at = 0;

	while (at < invoker->variables && (strncmp(invoker->environment[at], entry, length) != 0 ||
					   invoker->environment[at][length] != '='))
		at++;
	return at;
}

/* Takes over entry, which is NULL if there was no memory for it. */
static int put_entry(struct invoker *invoker, char *entry)
{
	char **grown =
		entry ? reallocarray(invoker->environment, invoker->variables + 2, sizeof(*grown)) :
			NULL;
	size_t at;

	if (!grown) {
		free(entry);
		return fail(ENOMEM, "out of memory");
	}
	invoker->environment = grown;
	at = find_variable(invoker, entry);
	if (at < invoker->variables)
		free(grown[at]);
	else
		grown[++invoker->variables] = NULL;
	grown[at] = entry;
	return 0;
}

int invoker_set(struct invoker *invoker, const char *name, const char *value)
{
	char *entry;

	return put_entry(invoker, asprintf(&entry, "%s=%s", name, value) < 0 ? NULL : entry);
}

const char *invoker_variable(const struct invoker *invoker, const char *name)
{
	const size_t at = find_variable(invoker, name);
	const char *value =
		at < invoker->variables ? invoker->environment[at] + strlen(name) + 1 : "";

	return *value ? value : NULL;
}

/* Both files are opened through one folder, so that they are of the same process. */
static FILE *open_environment_of_sudo(void)
{
	char path[32], name[16] = "";
	scoped_fd folder = -1;
	scoped_fd comm = -1;
	struct stat info;

	snprintf(path, sizeof(path), "/proc/%d", getppid());
	folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	comm = folder < 0 ? -1 : openat(folder, "comm", O_RDONLY | O_CLOEXEC);
	if (comm < 0 || read(comm, name, sizeof(name) - 1) < 0 || strcmp(name, "sudo\n") != 0 ||
	    fstat(comm, &info) || info.st_uid)
		return NULL;
	return fdopen(openat(folder, "environ", O_RDONLY | O_CLOEXEC), "r");
}

static bool is_replaced_by_sudo(const char *entry)
{
	static const char *const starts[] = { "PATH=",	  "HOME=",  "USER=",
					      "LOGNAME=", "SHELL=", "MAIL=" };

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
		if (!strncmp(entry, starts[i], strlen(starts[i])))
			return true;
	return false;
}

/* A variable that has come through sudo wins, since it may be from sudo's own command line. */
static int restore_environment(struct invoker *invoker)
{
	FILE *file = open_environment_of_sudo();
	char *entry = NULL;
	size_t size = 0;
	int err = 0;

	while (file && !err && getdelim(&entry, &size, '\0', file) > 0)
		if (strchr(entry, '=') && (find_variable(invoker, entry) == invoker->variables ||
					   is_replaced_by_sudo(entry)))
			err = put_entry(invoker, strdup(entry));
	free(entry);
	if (file)
		fclose(file);
	return err;
}

/* Root needs no groups, so this process takes the user's at once. */
static int take_account(struct invoker *invoker)
{
	const struct passwd *account = getpwuid(invoker->uid);
	int err = 0;

	if (account) {
		err = invoker_set(invoker, "HOME", account->pw_dir);
		err = err ?: invoker_set(invoker, "USER", account->pw_name);
		err = err ?: invoker_set(invoker, "LOGNAME", account->pw_name);
		err = err ?: invoker_set(invoker, "SHELL", account->pw_shell);
	}
	if (!err && (account ? initgroups(account->pw_name, invoker->gid) : setgroups(0, NULL)))
		return fail_errno("cannot take the groups of user %u", invoker->uid);
	return err;
}

int invoker_find(struct invoker *invoker)
{
	const char *sudo_uid = geteuid() ? NULL : variable_text("SUDO_UID");
	uint64_t uid, gid;
	int err = 0;

	*invoker = (struct invoker){ .uid = getuid(), .gid = getgid() };
	for (char **entry = environ; *entry && !err; entry++)
		err = put_entry(invoker, strdup(*entry));
	if (err || !sudo_uid)
		return err;
	if (!parse_number(sudo_uid, 0, UINT32_MAX - 1, &uid) ||
	    !parse_number(variable_text("SUDO_GID") ?: "", 0, UINT32_MAX - 1, &gid))
		return fail(EINVAL,
			    "SUDO_UID and SUDO_GID do not name a user; unset them to run as root");
	invoker->is_other = uid;
	invoker->uid = uid;
	invoker->gid = gid;
	err = invoker->is_other ? take_account(invoker) : 0;
	return err ?: restore_environment(invoker);
}

void invoker_free(struct invoker *invoker)
{
	while (invoker->variables)
		free(invoker->environment[--invoker->variables]);
	free(invoker->environment);
}

/* As root, it could be made to use a file that the user may not read. */
static int read_key_as_user(const struct invoker *invoker, const char *path, struct key *key)
{
	const gid_t own_gid = getegid();
	int err;

	if (setegid(invoker->gid) || seteuid(invoker->uid))
		return fail_errno("cannot act as user %u", invoker->uid);
	err = key_from_file(path, key);
	return seteuid(0) || setegid(own_gid) ? fail_errno("cannot act as root again") : err;
}

int invoker_read_key(const struct invoker *invoker, struct key *key)
{
	const char *path = invoker_variable(invoker, "WEIR_KEY_FILE");
	const char *text = invoker_variable(invoker, "WEIR_KEY");

	if (auth_init())
		return -EIO;
	if (path)
		return invoker->is_other ? read_key_as_user(invoker, path, key) :
					   key_from_file(path, key);
	if (text)
		return key_from_text(text, key);
	return fail(
		EINVAL,
		"no key: set WEIR_KEY or WEIR_KEY_FILE to the same secret on every host; 'openssl rand -hex 16' makes one");
}

int invoker_become(const struct invoker *invoker)
{
	cap_t none;
	bool failed;

	if (!invoker->is_other)
		return 0;
	/* Changing the user does not clear the inheritable capabilities. */
	none = cap_init();
	failed = setresgid(invoker->gid, invoker->gid, invoker->gid) ||
		 setresuid(invoker->uid, invoker->uid, invoker->uid) || cap_set_proc(none);
	cap_free(none);
	return failed ? fail_errno("cannot become user %u", invoker->uid) : 0;
}
