// SPDX-License-Identifier: MIT
/* Gloo over TCP on eth0, with "ring" as PyTorch calls it, or "bcube". Ranks meet in GLOO_STORE. */
#include <err.h>
#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <cstring>
#include <thread>

#include "bench/peers/peer.h"

static std::shared_ptr<gloo::rendezvous::Context> context;
static gloo::AllreduceOptions::Algorithm chosen;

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

void peer_allreduce(void *values, size_t count, enum peer_type type)
{
	gloo::AllreduceOptions options(context);

	options.setAlgorithm(chosen);
	if (type == PEER_F32)
		options.setOutput(static_cast<float *>(values), count);
	else
		options.setOutput(static_cast<uint16_t *>(values), count);
	options.setReduceFunction(type == PEER_F32 ? add_f32 : peer_add_bf16);
	gloo::allreduce(options);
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
	context.reset();
}
