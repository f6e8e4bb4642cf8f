// SPDX-License-Identifier: MIT
#include "dataset.h"

#include <endian.h>
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define IDX_LABELS 0x801
#define IDX_IMAGES 0x803

/* Far above the real 60,000. It keeps a damaged header from asking for all the memory. */
#define MAX_EXAMPLES 1000000

struct idx_file {
	char path[PATH_MAX];
	gzFile gz;
	uint32_t count;
};

static int idx_fail(const struct idx_file *file, const char *cause)
{
	warnx("cannot read %s: %s; install the dataset-fashion-mnist package, or name a good copy with --data DIR",
	      file->path, cause);
	return -1;
}

static int idx_read_failed(const struct idx_file *file)
{
	int error;

	gzerror(file->gz, &error);
	if (error == Z_ERRNO)
		return idx_fail(file, strerror(errno));
	return idx_fail(file, error == Z_DATA_ERROR ? "it is corrupt" : "it is cut short");
}

static int idx_read(struct idx_file *file, void *to, int size)
{
	return gzread(file->gz, to, size) == size ? 0 : idx_read_failed(file);
}

/* zlib checks a file's CRC only on reaching its end. */
static int idx_read_end(struct idx_file *file)
{
	int error;

	if (gzgetc(file->gz) != -1)
		return idx_fail(file, "it is longer than its header says");
	gzerror(file->gz, &error);
	return error ? idx_read_failed(file) : 0;
}

static int idx_expect(struct idx_file *file, uint32_t want)
{
	uint32_t word;

	if (idx_read(file, &word, sizeof(word)))
		return -1;
	return be32toh(word) == want ? 0 : idx_fail(file, "its header is not Fashion-MNIST's");
}

static int idx_open(struct idx_file *file, const char *dir, const char *name, uint32_t magic)
{
	const char *kind = magic == IDX_IMAGES ? "images-idx3" : "labels-idx1";

	if (snprintf(file->path, PATH_MAX, "%s/%s-%s-ubyte.gz", dir, name, kind) >= PATH_MAX)
		return idx_fail(file, strerror(ENAMETOOLONG));
	file->gz = gzopen(file->path, "rb");
	if (!file->gz)
		return idx_fail(file, strerror(errno));
	gzbuffer(file->gz, 128 * 1024);

	if (idx_expect(file, magic) || idx_read(file, &file->count, sizeof(file->count)))
		return -1;
	file->count = be32toh(file->count);
	if (file->count > MAX_EXAMPLES)
		return idx_fail(file, "its header claims too many examples");
	for (int axis = 0; magic == IDX_IMAGES && axis < 2; axis++)
		if (idx_expect(file, IMAGE_SIDE))
			return -1;
	return 0;
}

static int read_example(struct idx_file *images, struct idx_file *labels, struct example *example)
{
	if (idx_read(images, example->pixels, PIXELS) || idx_read(labels, &example->label, 1))
		return -1;
	return example->label < CLASSES ? 0 : idx_fail(labels, "a label is out of range");
}

static int read_share(struct dataset *set, struct idx_file *images, struct idx_file *labels,
		      const struct share *share)
{
	size_t count = images->count, kept = 0;

	if (labels->count != count)
		return idx_fail(labels, "it does not have one label for each image");
	if (count < share->batch_size)
		return idx_fail(images, "it has less than one batch of images");

	/* Decompression is most of a short run, so stop at the last batch that will be used. */
	set->batches = count / share->batch_size;
	if (set->batches > share->max_batches) {
		set->batches = share->max_batches;
		count = set->batches * share->batch_size;
	}
	set->per_batch = share->end - share->begin;
	/* One spare, for an example that is not kept to be read into. */
	set->examples = calloc(set->batches * set->per_batch + 1, sizeof(*set->examples));
	if (!set->examples) {
		warn("cannot load %s", images->path);
		return -1;
	}

	for (size_t i = 0; i < count; i++) {
		size_t batch = i / share->batch_size, place = i % share->batch_size;

		if (read_example(images, labels, &set->examples[kept]))
			return -1;
		if (batch < set->batches && place >= share->begin && place < share->end)
			kept++;
	}
	if (count == images->count && (idx_read_end(images) || idx_read_end(labels)))
		return -1;
	return 0;
}

int dataset_load(struct dataset *set, const char *dir, const char *name, const struct share *share)
{
	struct idx_file images = { 0 }, labels = { 0 };
	int ret = -1;

	*set = (struct dataset){ 0 };
	if (!idx_open(&images, dir, name, IDX_IMAGES) && !idx_open(&labels, dir, name, IDX_LABELS))
		ret = read_share(set, &images, &labels, share);
	gzclose(images.gz);
	gzclose(labels.gz);
	if (ret)
		dataset_free(set);
	return ret;
}

void dataset_free(struct dataset *set)
{
	free(set->examples);
	*set = (struct dataset){ 0 };
}
