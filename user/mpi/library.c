// SPDX-License-Identifier: MIT
#include "mpi/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

struct mpi_library mpi;

/* The families of MPI, each with a function that only it has. This file is built for one. */
static const struct family {
	const char *name, *sign, *preload;
} families[] = {
	{ "Open MPI", "OMPI_C_MPI_COMM_NULL_COPY_FN", "libweir-mpi.so" },
	{ "MPICH", "MPIR_Dup_fn", "libweir-mpich.so" },
};
#ifdef OPEN_MPI
static const struct family *const built_for = &families[0];
#else
static const struct family *const built_for = &families[1];
#endif

static void *handle;

static Dl_info file_of(const void *address)
{
	Dl_info file = { .dli_fname = "" };

	dladdr(address, &file);
	return file;
}

struct listing {
	unsigned int skip;
	char path[PATH_MAX];
};

static int copy_path(struct dl_phdr_info *object, size_t size, void *data)
{
	struct listing *listing = data;

	(void)size;
	if (listing->skip--)
		return 0;
	snprintf(listing->path, sizeof(listing->path), "%s", object->dlpi_name);
	return 1;
}

/* Returns a handle through which dlsym() finds another file's definition of name, or NULL. */
static void *find_definition(const char *name)
{
	if (dlsym(RTLD_NEXT, name))
		return RTLD_NEXT;
	/*
	 * What came by dlopen(), as mpi4py's MPI does, may be out of that search's sight. The list
	 * is locked during a callback, so each file is opened only after it.
	 */
	for (unsigned int i = 0;; i++) {
		struct listing listing = { .skip = i };
		void *file, *found;

		if (!dl_iterate_phdr(copy_path, &listing))
			return NULL;
		file = dlopen(listing.path, RTLD_LAZY | RTLD_NOLOAD);
		if (!file)
			continue;
		found = dlsym(file, name);
		if (found && file_of(found).dli_fbase != file_of(&mpi).dli_fbase)
			return file;
		dlclose(file);
	}
}

/* Stand-ins have no PMPI_ names, and Open MPI 4 has some functions only as extensions. */
static void *find_function(const char *name, const char *suffix)
{
	static const char *const prefixes[] = { "PMPI", "PMPIX", "MPI" };
	void *found = NULL;

	for (size_t i = 0; !found && i < ARRAY_SIZE(prefixes); i++) {
		char whole[64];

		snprintf(whole, sizeof(whole), "%s%s%s", prefixes[i], name + strlen("MPI"), suffix);
		found = dlsym(handle, whole);
	}
	return found;
}

void *library_function(const char *name)
{
	library_load();
	return find_function(name, "");
}

#ifdef OPEN_MPI
/* Where the executable has its own copy of a variable, that is the one in use. */
static void *find_variable(const char *name)
{
	return dlsym(RTLD_DEFAULT, name) ?: dlsym(handle, name);
}
#endif

/* Several MPIs may be loaded. What counts is whose functions were found. */
static const struct family *find_family(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		void *sign = dlsym(handle, families[i].sign);

		if (sign && file_of(sign).dli_fbase == file_of(mpi.Group_free).dli_fbase)
			return &families[i];
	}
	return NULL;
}

/* Not even passing calls on is safe with another MPI, whose handles may be wider. */
static void check_family(void)
{
	const struct family *family = find_family();
	const bool has_large_counts = mpi.collectives[ALLREDUCE][BLOCKING][true];

	if (family == built_for && has_large_counts == HAS_LARGE_COUNTS)
		return;
	if (family == built_for)
		fprintf(stderr,
			"weir: cannot start: %s was built for another version of %s than this program's %s; build it with that one's header\n",
			family->preload, family->name, library_path());
	else
		fprintf(stderr,
			"weir: cannot start: %s is for %s, and this program uses %s; %s %s\n",
			built_for->preload, built_for->name, library_path(),
			family ? "in its place, preload" : "run it without",
			(family ?: built_for)->preload);
	exit(EXIT_FAILURE);
}

#define TEXT_OF(name)	    #name
#define FIND_FUNCTION(name) mpi.name = find_function("MPI_" TEXT_OF(name), "");
#define FIND_CONSTANT(name) mpi.ompi_mpi_##name = find_variable("ompi_mpi_" #name);

static void load(void)
{
	handle = find_definition("PMPI_Init");
	mpi.is_stand_in = !handle;
	handle = handle ?: find_definition("MPI_Init");
	if (!handle) {
		fputs("weir: the program calls MPI, but has loaded no MPI library; link it to one\n",
		      stderr);
		exit(EXIT_FAILURE);
	}
	FUNCTIONS(FIND_FUNCTION)
	for (int collective = 0; collective < COLLECTIVES; collective++)
		for (int mode = 0; mode < MODES; mode++) {
			const char *name = collective_name(collective, mode);

			mpi.collectives[collective][mode][false] = find_function(name, "");
			mpi.collectives[collective][mode][true] = find_function(name, "_c");
		}
	if (!mpi.is_stand_in)
		check_family();
#ifdef OPEN_MPI
	CONSTANTS(FIND_CONSTANT)
	mpi.ompi_request_null = find_variable("ompi_request_null");
#endif
	mpi.is_loaded = true;
}

void library_load_slowly(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
}

const char *library_path(void)
{
	return file_of(mpi.Init).dli_fname;
}
