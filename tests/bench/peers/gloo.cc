// SPDX-License-Identifier: MIT
/*
 * Gloo over TCP on eth0. Its allreduce is "ring", as PyTorch calls it, or "bcube", and it has one
 * algorithm for each of the other collectives. Ranks meet in GLOO_STORE.
 */
#include <err.h>
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/reduce.h>
#include <gloo/reduce_scatter.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstring>
#include <thread>

#include "bench/peers/peer.h"

static std::shared_ptr<gloo::rendezvous::Context> context;
static gloo::AllreduceOptions::Algorithm chosen;
/* This one is an object, which is made for one vector and then run many times. */
static std::unique_ptr<gloo::ReduceScatterHalvingDoubling<float>> scatterer;

static const char *setting(const char *name)
{
	if (!getenv(name))
		errx(2, "%s is not set", name);
	return getenv(name);
}

static void add_f32(void *out, const void *a, const void *b, size_t count)
{
	for (size_t i = 0; i < count; i++)
		static_cast<float *>(out)[i] =
			static_cast<const float *>(a)[i] + static_cast<const float *>(b)[i];
}

struct peer_place peer_open(const char *algorithm)
{
	const struct peer_place place = { std::stoi(setting("RANK")),
					  std::stoi(setting("WORLD_SIZE")) };
	gloo::rendezvous::FileStore store(setting("GLOO_STORE"));
	gloo::transport::tcp::attr attributes;

	chosen = strcmp(algorithm, "bcube") != 0 ? gloo::AllreduceOptions::Algorithm::RING :
						   gloo::AllreduceOptions::Algorithm::BCUBE;
	attributes.iface = "eth0";
	attributes.ai_family = AF_INET;
	auto device = gloo::transport::tcp::CreateDevice(attributes);
	context = std::make_shared<gloo::rendezvous::Context>(place.rank, place.size);
	context->connectFullMesh(store, device);
	return place;
}

template <typename Options> static Options in_place(void *values, size_t count, enum peer_type type)
{
	Options options(context);

	if (type == PEER_F32)
		options.setOutput(static_cast<float *>(values), count);
	else
		options.setOutput(static_cast<uint16_t *>(values), count);
	return options;
}

static void reduce_scatter(float *values, size_t count)
{
	static std::pair<float *, size_t> made_for;

	if (made_for != std::make_pair(values, count))
		scatterer = std::make_unique<gloo::ReduceScatterHalvingDoubling<float>>(
			context, std::vector<float *>{ values }, count,
			std::vector<int>(context->size, count / context->size));
	made_for = { values, count };
	scatterer->run();
}

void peer_call(enum peer_collective collective, void *values, size_t count, enum peer_type type)
{
	const auto add = type == PEER_F32 ? add_f32 : peer_add_bf16;

	if (collective == PEER_ALLREDUCE) {
		auto options = in_place<gloo::AllreduceOptions>(values, count, type);

		options.setAlgorithm(chosen);
		options.setReduceFunction(add);
		gloo::allreduce(options);
	} else if (collective == PEER_REDUCE) {
		auto options = in_place<gloo::ReduceOptions>(values, count, type);

		options.setRoot(0);
		options.setReduceFunction(add);
		gloo::reduce(options);
	} else if (collective == PEER_ALLGATHER) {
		auto options = in_place<gloo::AllgatherOptions>(values, count, type);

		gloo::allgather(options);
	} else if (collective == PEER_BROADCAST) {
		auto options = in_place<gloo::BroadcastOptions>(values, count, type);

		options.setRoot(0);
		gloo::broadcast(options);
	} else {
		reduce_scatter(static_cast<float *>(values), count);
	}
}

void peer_barrier(void)
{
	gloo::BarrierOptions options(context);

	gloo::barrier(options);
}

/* Gloo takes a closed connection for a failure, so no rank may leave before the others are done. */
void peer_close(void)
{
	peer_barrier();
	std::this_thread::sleep_for(std::chrono::milliseconds(100));
	scatterer.reset();
	context.reset();
}
