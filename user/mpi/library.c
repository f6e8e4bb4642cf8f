// SPDX-License-Identifier: MIT
#include "mpi/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct mpi_library mpi;

static void *handle;
static bool is_open_mpi;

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

/* The stand-ins for MPI that serial builds use have no PMPI_ names. */
static void *find_function(const char *pmpi_name)
{
	return dlsym(handle, pmpi_name) ?: dlsym(handle, pmpi_name + 1);
}

/* Where the executable has its own copy of a variable, that is the one in use. */
static void *find_variable(const char *name)
{
	return dlsym(RTLD_DEFAULT, name) ?: dlsym(handle, name);
}

#define FIND_FUNCTION(name) mpi.name = find_function("PMPI_" #name);
#define FIND_CONSTANT(name) mpi.ompi_mpi_##name = find_variable("ompi_mpi_" #name);

static void load(void)
{
	handle = find_definition("PMPI_Init") ?: find_definition("MPI_Init");
	if (!handle) {
		fputs("weir: the program calls MPI, but has loaded no MPI library; link it to one\n",
		      stderr);
		exit(EXIT_FAILURE);
	}
	REPLACED_FUNCTIONS(FIND_FUNCTION)
	mpi.copy_nothing = dlsym(handle, "OMPI_C_MPI_COMM_NULL_COPY_FN");
	/* Both Open MPI and another may be loaded. What counts is whose functions were found. */
	is_open_mpi =
		mpi.copy_nothing && file_of(mpi.copy_nothing).dli_fbase ==
					    file_of(find_function("PMPI_Group_size")).dli_fbase;
	if (!is_open_mpi)
		return;
	OTHER_FUNCTIONS(FIND_FUNCTION)
	CONSTANTS(FIND_CONSTANT)
}

bool library_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return is_open_mpi;
}

const char *library_path(void)
{
	return file_of(mpi.Init).dli_fname;
}
