/* SPDX-License-Identifier: MIT */
/* Fashion-MNIST, read from its gzipped IDX files. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define DATASET_DIR "/usr/share/datasets/fashion-mnist"

#define IMAGE_SIDE 28
#define PIXELS	   (IMAGE_SIDE * IMAGE_SIDE)
#define CLASSES	   10

struct example {
	uint8_t pixels[PIXELS];
	uint8_t label;
};

/* The part of a file to keep: examples [begin, end) of each of its first whole batches. */
struct share {
	size_t batch_size, begin, end;
	size_t max_batches;
};

struct dataset {
	struct example *examples;
	size_t batches;
	size_t per_batch; /* examples kept of each */
};

/* name is "train" or "t10k". Returns 0, or prints why not and returns -1. */
int dataset_load(struct dataset *set, const char *dir, const char *name, const struct share *share);
void dataset_free(struct dataset *set);
