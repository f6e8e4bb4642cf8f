// SPDX-License-Identifier: MIT
#include "model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOMENTUM 0.9F

/* What the backward pass needs of the forward one. */
struct activations {
	/* Half of the pixels are black and add nothing, so only the others are listed. */
	int lit, lit_pixels[PIXELS];
	float hidden[HIDDEN], logits[CLASSES];
};

/* Uniform, with the variance that He et al. give for ReLU layers. */
static float random_weight(unsigned short seed[3], int inputs)
{
	return (float)(2 * erand48(seed) - 1) * sqrtf(6.0F / inputs);
}

void model_init(struct model *model)
{
	unsigned short seed[3] = { 1, 2, 3 };

	memset(model, 0, sizeof(*model));
	for (int h = 0; h < HIDDEN; h++) {
		for (int p = 0; p < PIXELS; p++)
			model->weights.w1[p][h] = random_weight(seed, PIXELS);
		for (int c = 0; c < CLASSES; c++)
			model->weights.w2[c][h] = random_weight(seed, HIDDEN);
	}
}

static float brightness(const struct example *example, int pixel)
{
	return example->pixels[pixel] * (1.0F / UINT8_MAX);
}

static void add_scaled(float *restrict to, const float *restrict from, float scale)
{
	for (int h = 0; h < HIDDEN; h++)
		to[h] += scale * from[h];
}

static void forward(const union params *weights, const struct example *example,
		    struct activations *act)
{
	float sums[HIDDEN];
	int lit = 0;

	for (int p = 0; p < PIXELS; p++) {
		act->lit_pixels[lit] = p;
		lit += example->pixels[p] != 0;
	}
	act->lit = lit;

	memcpy(sums, weights->b1, sizeof(sums));
	for (int i = 0; i < lit; i++) {
		int p = act->lit_pixels[i];

		add_scaled(sums, weights->w1[p], brightness(example, p));
	}
	for (int h = 0; h < HIDDEN; h++)
		act->hidden[h] = sums[h] > 0 ? sums[h] : 0;

	for (int c = 0; c < CLASSES; c++) {
		float logit = weights->b2[c];

		for (int h = 0; h < HIDDEN; h++)
			logit += weights->w2[c][h] * act->hidden[h];
		act->logits[c] = logit;
	}
}

static int best_class(const float *logits)
{
	int best = 0;

	for (int c = 1; c < CLASSES; c++)
		if (logits[c] > logits[best])
			best = c;
	return best;
}

/* Returns the loss, and stores its derivative by each logit. */
static float cross_entropy(const float *logits, int label, float *slopes)
{
	float top = logits[best_class(logits)], total = 0;

	for (int c = 0; c < CLASSES; c++) {
		slopes[c] = expf(logits[c] - top); /* less the largest, so that none overflows */
		total += slopes[c];
	}
	for (int c = 0; c < CLASSES; c++)
		slopes[c] = slopes[c] / total - (c == label);
	return logf(total) + top - logits[label];
}

float model_backprop(const struct model *model, const struct example *example, float scale,
		     union params *gradient)
{
	float logit_slopes[CLASSES], hidden_slopes[HIDDEN] = { 0 }, loss;
	struct activations act;

	forward(&model->weights, example, &act);
	loss = cross_entropy(act.logits, example->label, logit_slopes);

	for (int c = 0; c < CLASSES; c++) {
		float slope = scale * logit_slopes[c];

		gradient->b2[c] += slope;
		add_scaled(gradient->w2[c], act.hidden, slope);
		add_scaled(hidden_slopes, model->weights.w2[c], slope);
	}
	for (int h = 0; h < HIDDEN; h++) {
		hidden_slopes[h] = act.hidden[h] > 0 ? hidden_slopes[h] : 0;
		gradient->b1[h] += hidden_slopes[h];
	}
	for (int i = 0; i < act.lit; i++) {
		int p = act.lit_pixels[i];

		add_scaled(gradient->w1[p], hidden_slopes, brightness(example, p));
	}
	return scale * loss;
}

void model_update(struct model *model, const union params *gradient, float rate)
{
	for (int i = 0; i < PARAMS; i++) {
		model->velocity.all[i] = MOMENTUM * model->velocity.all[i] + gradient->all[i];
		model->weights.all[i] -= rate * model->velocity.all[i];
	}
}

int model_predict(const struct model *model, const struct example *example)
{
	struct activations act;

	forward(&model->weights, example, &act);
	return best_class(act.logits);
}

/* FNV-1a. */
uint64_t model_hash(const struct model *model)
{
	const uint8_t *bytes = (const uint8_t *)&model->weights;
	uint64_t hash = 0xcbf29ce484222325;

	for (size_t i = 0; i < sizeof(model->weights); i++)
		hash = (hash ^ bytes[i]) * 0x100000001b3;
	return hash;
}
