/* SPDX-License-Identifier: MIT */
/*
 * libnccl-net-weir.so is a plugin that NCCL loads. Its CollNet sums through libweir. NCCL takes a
 * CollNet only together with a network for all other traffic, so the plugin has one too, over TCP.
 *
 *   collnet  NCCL's table for collectives, and opening a communicator on all ranks or none
 *   calls    turns NCCL's collectives into libweir's
 *   agree    lets the ranks agree on an outcome, before they have a communicator
 *   net      NCCL's table for traffic between two ranks
 *   link     carries one rank's messages to another, over one TCP stream or several
 *   tcp      makes those streams, and keeps strangers out
 *   devices  chooses the network interfaces, as NCCL's own sockets would
 *   host     NCCL's log, result codes and variables
 *
 * This header declares version 8 of NCCL's plugin interface, which NCCL 2.20 to 2.30 load, so that
 * the plugin builds without CUDA or NCCL. Only the layouts and the numbers are NCCL's.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* What listen() may write, which NCCL takes to the ranks that connect. */
#define NCCL_HANDLE_BYTES 128
/* The most sends or receives that NCCL has in flight on a connection. */
#define NCCL_MOST_REQUESTS 32
/* The kind of memory that is not the GPU's. */
#define NCCL_HOST_MEMORY 0x1

enum nccl_result {
	NCCL_SUCCESS = 0,
	NCCL_SYSTEM_ERROR = 2,
	NCCL_INVALID_USAGE = 5,
	NCCL_REMOTE_ERROR = 6,
};

/* NCCL's later types are 8-bit floats. */
enum nccl_type {
	NCCL_I8,
	NCCL_U8,
	NCCL_I32,
	NCCL_U32,
	NCCL_I64,
	NCCL_U64,
	NCCL_F16,
	NCCL_F32,
	NCCL_F64,
	NCCL_BF16,
};

/* An average or a premultiplied sum reaches a plugin as a sum, since the GPU does the scaling. */
enum nccl_op {
	NCCL_SUM,
	NCCL_PRODUCT,
	NCCL_MAX,
	NCCL_MIN,
};

enum nccl_log_level {
	NCCL_WARNING = 2,
	NCCL_INFORMATION = 3,
};

/* The parts of NCCL's log that NCCL_DEBUG_SUBSYS calls INIT and NET. */
#define NCCL_LOG_PARTS (0x1 | 0x10)

typedef void nccl_logger(enum nccl_log_level level, unsigned long parts, const char *file, int line,
			 const char *format, ...);

struct nccl_properties {
	const char *name, *pci_path;
	uint64_t guid;
	int memory_kinds;
	int registers_globally;
	int mbit_per_s;
	int port;
	float latency_us;
	int most_connections;
	int most_grouped_receives;
	int offload_kind, offload_version; /* 0: the GPU runs none of the plugin's code */
};

/* A request of NULL from isend() or irecv(), or a connection of NULL, means "ask again". */
struct nccl_net {
	const char *name;
	enum nccl_result (*init)(nccl_logger *logger);
	enum nccl_result (*devices)(int *count);
	enum nccl_result (*get_properties)(int device, struct nccl_properties *properties);
	enum nccl_result (*listen)(int device, void *handle, void **listener);
	enum nccl_result (*connect)(int device, void *handle, void **sender, void **offload);
	enum nccl_result (*accept)(void *listener, void **receiver, void **offload);
	enum nccl_result (*reg_mr)(void *connection, void *data, size_t size, int kind,
				   void **region);
	void *reg_mr_dma_buf;
	enum nccl_result (*dereg_mr)(void *connection, void *region);
	enum nccl_result (*isend)(void *sender, void *data, int size, int tag, void *region,
				  void **request);
	enum nccl_result (*irecv)(void *receiver, int count, void **data, int *sizes, int *tags,
				  void **regions, void **request);
	enum nccl_result (*iflush)(void *receiver, int count, void **data, int *sizes,
				   void **regions, void **request);
	enum nccl_result (*test)(void *request, int *done, int *sizes);
	enum nccl_result (*close_send)(void *sender);
	enum nccl_result (*close_recv)(void *receiver);
	enum nccl_result (*close_listen)(void *listener);
	void *get_device_mr, *irecv_consumed;
};

struct nccl_segment {
	void *region;
	void *address;
	uint32_t size;
};

/*
 * An allgather or a reduce-scatter is of a vector that has rank_bytes for each rank. One call
 * carries a window of that, which is in the segments. own is the window's part that is this rank's.
 */
struct nccl_collnet {
	const char *name;
	enum nccl_result (*init)(nccl_logger *logger);
	enum nccl_result (*devices)(int *count);
	enum nccl_result (*get_properties)(int device, struct nccl_properties *properties);
	enum nccl_result (*listen)(int device, void *handle, void **listener);
	enum nccl_result (*connect)(void *handles[], int size, int rank, void *listener,
				    void **group);
	enum nccl_result (*reduce_support)(enum nccl_type type, enum nccl_op op, int *supported);
	enum nccl_result (*reg_mr)(void *group, void *data, size_t size, int kind, void **region);
	void *reg_mr_dma_buf;
	enum nccl_result (*dereg_mr)(void *group, void *region);
	enum nccl_result (*iallreduce)(void *group, void *in, void *out, int count,
				       enum nccl_type type, enum nccl_op op, void *in_region,
				       void *out_region, void **request);
	enum nccl_result (*iallgather)(void *group, void *own, int segment_count,
				       struct nccl_segment *segments, size_t rank_bytes,
				       size_t window_offset, size_t window_bytes, void *own_region,
				       void **request);
	enum nccl_result (*ireducescatter)(void *group, int segment_count,
					   struct nccl_segment *segments, void *own,
					   size_t rank_bytes, size_t window_offset,
					   size_t window_bytes, enum nccl_type type,
					   enum nccl_op op, void *own_region, void **request);
	enum nccl_result (*iflush)(void *group, void *data, int size, void *region, void **request);
	enum nccl_result (*test)(void *request, int *done, int *size);
	enum nccl_result (*close_coll)(void *group);
	enum nccl_result (*close_listen)(void *listener);
};

extern const struct nccl_net ncclNetPlugin_v8;
extern const struct nccl_collnet ncclCollNetPlugin_v8;
