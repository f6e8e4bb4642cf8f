/* SPDX-License-Identifier: MIT */
/* A perceptron with one hidden ReLU layer and a softmax output. It knows nothing of ranks. */
#pragma once

#include "dataset.h"

#define HIDDEN 64
#define PARAMS ((PIXELS + 1) * HIDDEN + (HIDDEN + 1) * CLASSES)

/* The weights, or anything of their shape: a gradient, a velocity. */
union params {
	struct {
		float w1[PIXELS][HIDDEN], b1[HIDDEN];
		float w2[CLASSES][HIDDEN], b2[CLASSES];
	};
	float all[PARAMS];
};

struct model {
	union params weights, velocity;
};

/* Always the same weights, so that replicas start alike without a broadcast. */
void model_init(struct model *model);

/* Adds scale times the example's gradient to gradient, and returns scale times its loss. */
float model_backprop(const struct model *model, const struct example *example, float scale,
		     union params *gradient);

/* One step of SGD with momentum. */
void model_update(struct model *model, const union params *gradient, float rate);

int model_predict(const struct model *model, const struct example *example);

/* Of the weights' bits. */
uint64_t model_hash(const struct model *model);
