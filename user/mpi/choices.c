// SPDX-License-Identifier: MIT
#include "mpi/choices.h"

#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/util.h"
#include "common/variable.h"
#include "mpi/agree.h"

/* A network counts as another if MPI or Weir is this many times as fast there, or as slow. */
#define PACE_FACTOR 3
/* Every launch takes the first samples. It takes the second before it believes in a change. */
#define FEW_ROUNDS  2
#define MORE_ROUNDS 16

/* A file has a line for each network: the pace's two times, and the wins in hexadecimal. */
#define HEX_LEN	 (2 * sizeof(struct wins) + 1)
#define LINE_LEN (HEX_LEN + 64)

struct record {
	bool is_found;
	struct wins wins;
};

uint64_t choices_mix(uint64_t setup, const void *bytes, size_t count)
{
	unsigned char key[crypto_shorthash_KEYBYTES] = { 0 };

	memcpy(key, &setup, sizeof(setup));
	crypto_shorthash((unsigned char *)&setup, bytes, count, key);
	return setup;
}

static int name_file(uint64_t setup, char *path)
{
	const char *folder = variable_text("WEIR_MPI_CHOICES");
	const char *state = variable_text("XDG_STATE_HOME"), *home = variable_text("HOME");

	if (!folder && !state && !home)
		return fail(
			ENOENT,
			"HOME is not set; set WEIR_MPI_CHOICES to a folder in which to keep the choices between Weir and MPI");
	if (snprintf(path, PATH_MAX, "%s%s/mpi-%016" PRIx64,
		     folder	   ?:
			     state ?:
				     home,
		     folder ? "" :
		     state  ? "/weir" :
			      "/.local/state/weir",
		     setup) >= PATH_MAX)
		return fail(ENAMETOOLONG,
			    "the folder's name is too long; set WEIR_MPI_CHOICES to another");
	return 0;
}

/* Makes the file and its folders. With no line, it only finds out whether that is possible. */
static int append(char *path, const char *line)
{
	int folder_errno = 0;
	FILE *file;

	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (mkdir(path, S_IRWXU) && errno != EEXIST && errno != ENOENT)
			folder_errno = errno;
	}
	file = fopen(path, "ae");
	if (file && (fputs(line, file) < 0) + fclose(file) == 0)
		return 0;
	/* That the folder is missing does not help the user. Why it could not be made does. */
	if (errno == ENOENT && folder_errno)
		errno = folder_errno;
	return fail(
		errno ?: EIO,
		"cannot keep the choices between Weir and MPI in %s: %s; set WEIR_MPI_CHOICES to a folder that can be written, or WEIR_MPI_ALL=1",
		path, strerror(errno));
}

static bool parse_if_alike(char *line, const struct pace *pace, struct wins *wins)
{
	size_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(pace->ns); i++) {
		const int64_t ns = strtoll(line, &line, 10);

		if (ns / PACE_FACTOR > pace->ns[i] || pace->ns[i] / PACE_FACTOR > ns)
			return false;
	}
	return !sodium_hex2bin((void *)wins, sizeof(*wins), line, strlen(line), " \n", &bytes,
			       NULL) &&
	       bytes == sizeof(*wins);
}

/* The first line that fits counts, so launches that add theirs at once still choose alike. */
static bool look_up(MPI_Comm comm, const char *path, const struct pace *pace, int most_lines,
		    struct wins *wins)
{
	FILE *file = *path ? fopen(path, "re") : NULL;
	struct record record = { 0 };
	char line[LINE_LEN];
	int lines = 0;

	while (file && !record.is_found && lines++ < most_lines && fgets(line, sizeof(line), file))
		record.is_found = parse_if_alike(line, pace, &record.wins);
	if (record.is_found && lines > 1 && pace->ns[0])
		fprintf(stderr,
			"weir: note: the network's pace is not that of the first launch, so this one follows line %d of %s\n",
			lines, path);
	if (file)
		fclose(file);
	agree_on_first(comm, &record, sizeof(record));
	if (record.is_found)
		*wins = record.wins;
	return record.is_found;
}

/* path is empty except on the first rank. */
static int hold_trial(struct channel *channel, char *path, const struct pace *pace,
		      const struct wins *among, struct wins *wins)
{
	char hex[HEX_LEN], line[LINE_LEN];
	int err = agree_on_outcome(channel->comm, *path ? append(path, "") : 0);

	if (!err && *path && !among)
		fprintf(stderr,
			"weir: timing Weir beside MPI, once for this set-up. Each call will go to the faster, as kept in %s\n",
			path);
	err = err ?: trial_find_wins(channel, among, wins);
	if (err)
		return err;
	snprintf(line, sizeof(line), "%" PRId64 " %" PRId64 " %s\n", pace->ns[0], pace->ns[1],
		 sodium_bin2hex(hex, sizeof(hex), (void *)wins, sizeof(*wins)));
	err = agree_on_outcome(channel->comm, *path ? append(path, line) : 0);
	if (!err)
		look_up(channel->comm, path, pace, INT_MAX, wins);
	return err;
}

int choices_find(struct channel *channel, uint64_t setup, bool has_network,
		 const struct wins *among, struct wins *wins)
{
	const int rounds[] = { FEW_ROUNDS, MORE_ROUNDS };
	char path[PATH_MAX] = "";
	struct pace pace = { 0 };
	int err = agree_on_outcome(channel->comm,
				   weir_comm_rank(channel->weir) ? 0 : name_file(setup, path));

	for (size_t i = 0; !err && i < ARRAY_SIZE(rounds); i++) {
		err = has_network ? trial_find_pace(channel, rounds[i], &pace) : 0;
		/* A few slow samples may be noise, and must not lead to another network's line. */
		if (!err && look_up(channel->comm, path, &pace, i ? INT_MAX : 1, wins))
			return 0;
	}
	return err ?: hold_trial(channel, path, &pace, among, wins);
}
