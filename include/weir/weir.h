/* SPDX-License-Identifier: MIT */
/*
 * libweir: collectives that a Weir middlebox adds up in its kernel, or the ranks of one host in
 * shared memory.
 *
 * Calls return 0 or a negative errno, and weir_last_error() then says what went wrong. They need
 * no privileges.
 *
 * Every function may be called from any thread, on any communicator, until weir_comm_close(). All
 * ranks must start a communicator's collectives in the same order, so threads that share one must
 * agree on that order themselves.
 */
#ifndef WEIR_WEIR_H
#define WEIR_WEIR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Integer sums wrap. An integer average is the wrapped sum over the size, toward zero. */
enum weir_type {
	WEIR_I32 = 0,
	WEIR_F32 = 1,
	WEIR_I8 = 2,
	WEIR_U8 = 3,
	WEIR_I16 = 4,
	WEIR_U16 = 5,
	WEIR_U32 = 6,
	WEIR_I64 = 7,
	WEIR_U64 = 8,
	WEIR_F16 = 9,
	WEIR_BF16 = 10,
	WEIR_F64 = 11,
};

enum weir_op {
	WEIR_SUM = 0,
	WEIR_AVG = 1,
	WEIR_MIN = 2, /* of floats: NaN if any is, and -0 is less than +0 */
	WEIR_MAX = 3,
	WEIR_BAND = 4, /* these three are for integers */
	WEIR_BOR = 5,
	WEIR_BXOR = 6,
};

/* How floats are summed and averaged: see docs/training/precision.md. float64 always gets element.
 */
enum weir_precision {
	WEIR_PRECISION_DEFAULT = 0, /* the same as level */
	WEIR_PRECISION_BLOCK = 1,   /* 32 neighbours share a scale: 4 bytes an element */
	WEIR_PRECISION_ELEMENT = 2, /* each element has its own scale: 5 bytes */
	WEIR_PRECISION_HALF = 3,    /* as block, in 16 bits: half the bytes, and 4 digits or so */
	WEIR_PRECISION_LEVEL = 4,   /* as element, with coarser scales: 4.3 bytes, or 2.3 */
};

struct weir_comm;

struct weir_comm_opts {
	size_t sz; /* sizeof(struct weir_comm_opts); later fields go at the end */
	/* NULL: WEIR_ADDR, WEIR_JOB, and WEIR_KEY_FILE or WEIR_KEY */
	const char *addr, *job, *key;
	int rank, size; /* size 0: from torchrun's variables, else Open MPI's, else Slurm's */
	/* A call's longest wait without progress; 0: WEIR_TIMEOUT, else 30 minutes */
	unsigned int timeout_ms;
	unsigned int join_timeout_ms; /* 0: WEIR_JOIN_TIMEOUT, else 5 minutes */
	size_t backlog_bytes; /* of results kept for a late rank; 0: WEIR_BACKLOG, else 256 MiB */
	const char *standby;  /* as addr, for when that is lost; NULL: WEIR_STANDBY */
	/*
	 * Any text that is the same on all ranks of this launch, and differs in other launches of
	 * the job. NULL: WEIR_LAUNCH, else what the launcher exports
	 */
	const char *launch;
	/*
	 * How many threads share a large call, up to 16. The job gets the fewest that any rank asks
	 * for. 0: WEIR_THREADS, else as many as this rank's link needs and its CPUs allow
	 */
	size_t threads;
	/*
	 * How many of the ranks have this one's weir_host_id(). If all do, they need no box, job or
	 * key. 0: as the launcher says
	 */
	size_t host_ranks;
	/*
	 * Not 0: it neither takes the job nor waits for it, and runs beside the job's other
	 * communicators, as a subset does. It needs a launch name that no other communicator has
	 */
	size_t independent;
};

/* A number that is the same in the processes of one host, network namespace and user. */
uint64_t weir_host_id(void);

/* Joins a job, and returns once all its ranks have. With opts NULL, every default applies. */
int weir_comm_open(struct weir_comm **comm, const struct weir_comm_opts *opts);

/*
 * Opens a communicator whose rank i is the parent's ranks[i]. Just those ranks call this, with the
 * same list and tag. A list may be used again; tags tell apart uses that several threads make at
 * once. The new communicator has the parent's timeouts and precision, and may outlive it.
 */
int weir_comm_subset(struct weir_comm **comm, struct weir_comm *parent, const int *ranks, int count,
		     uint64_t tag);

int weir_comm_rank(const struct weir_comm *comm);
int weir_comm_size(const struct weir_comm *comm);

/* Applies to the calls that start afterwards. At first it is what WEIR_PRECISION names. */
int weir_comm_set_precision(struct weir_comm *comm, enum weir_precision precision);

/* Replaces timeout_ms, for the calls in flight too. Subsets that are open keep their own. */
int weir_comm_set_timeout(struct weir_comm *comm, unsigned int timeout_ms);

/*
 * The collectives. Every rank that gets a result gets the same bits. in and out may be the same,
 * or placed as each call says; any other overlap is refused.
 *
 * A bad argument on any rank, or ranks that disagree on the call, give every rank -EINVAL. Then out
 * is untouched and the communicator still works. After any other failure out may be partly written,
 * and all later calls fail too: close the communicator and open it again.
 */
int weir_allreduce(struct weir_comm *comm, const void *in, void *out, size_t count,
		   enum weir_type type, enum weir_op op);
/* Only the root's out is written. The others' may be NULL. */
int weir_reduce(struct weir_comm *comm, const void *in, void *out, size_t count,
		enum weir_type type, enum weir_op op, int root);
/* in has count elements for each rank. In place, out is this rank's part of in. */
int weir_reduce_scatter(struct weir_comm *comm, const void *in, void *out, size_t count,
			enum weir_type type, enum weir_op op);
/* out gets count elements from each rank. In place, in is this rank's part of out. */
int weir_allgather(struct weir_comm *comm, const void *in, void *out, size_t count,
		   enum weir_type type);
int weir_broadcast(struct weir_comm *comm, void *buffer, size_t count, enum weir_type type,
		   int root);
int weir_barrier(struct weir_comm *comm);

/*
 * The same, started and left to a background thread. Any number may be in flight; they finish in
 * order, and one that uses an earlier one's buffer waits for it. The buffers belong to the call
 * until it has finished. Unless these fail, *work must be given to weir_wait() once.
 */
struct weir_work;

int weir_iallreduce(struct weir_comm *comm, const void *in, void *out, size_t count,
		    enum weir_type type, enum weir_op op, struct weir_work **work);
int weir_ireduce(struct weir_comm *comm, const void *in, void *out, size_t count,
		 enum weir_type type, enum weir_op op, int root, struct weir_work **work);
int weir_ireduce_scatter(struct weir_comm *comm, const void *in, void *out, size_t count,
			 enum weir_type type, enum weir_op op, struct weir_work **work);
int weir_iallgather(struct weir_comm *comm, const void *in, void *out, size_t count,
		    enum weir_type type, struct weir_work **work);
int weir_ibroadcast(struct weir_comm *comm, void *buffer, size_t count, enum weir_type type,
		    int root, struct weir_work **work);
int weir_ibarrier(struct weir_comm *comm, struct weir_work **work);

/* -EINPROGRESS until the call has finished, and then its result. Does not free work. */
int weir_test(const struct weir_work *work);
/* Waits for the call, frees work, and returns the call's result. */
int weir_wait(struct weir_work *work);
/* As weir_test(), after waiting up to timeout_ms. An unfinished call goes on in the background. */
int weir_wait_for(struct weir_work *work, unsigned int timeout_ms);
/*
 * From now on, a started call need not begin before weir_wait() or weir_wait_for(), whose timeout
 * may be 0. A caller that waits at once then wakes no thread, and is as quick as a blocking call.
 */
int weir_comm_defer_starts(struct weir_comm *comm);

/*
 * Stragglers: see docs/training/stragglers.md. In a job with a quorum, an allreduce's sum or
 * average may go ahead without the late ranks. They still get the same result, when they make the
 * call.
 */
struct weir_coverage {
	size_t sz;	       /* sizeof(struct weir_coverage); later fields go at the end */
	uint64_t contributors; /* a bit for each rank whose values are in the result */
	uint64_t partitions; /* a bit for each partition in it. Uncoded, rank r holds partition r */
	uint64_t granted;    /* those of them that came from this rank */
};

/* The job's quorum, or 0 if it has none. A subset has none. */
int weir_comm_quorum(const struct weir_comm *comm);
/* With use 0, later calls of weir_allreduce() and weir_iallreduce() wait for every rank. */
int weir_comm_use_quorum(struct weir_comm *comm, int use);

/* A sum or average, in a job of up to 64 ranks, that says who contributed. coverage may be NULL. */
int weir_allreduce_quorum(struct weir_comm *comm, const void *in, void *out, size_t count,
			  enum weir_type type, enum weir_op op, struct weir_coverage *coverage);
int weir_iallreduce_quorum(struct weir_comm *comm, const void *in, void *out, size_t count,
			   enum weir_type type, enum weir_op op, struct weir_coverage *coverage,
			   struct weir_work **work);

/* A rank's share of a coded sum. in[p] is partition p's vector, or NULL if the rank lacks it. */
struct weir_partitions {
	size_t sz;	       /* sizeof(struct weir_partitions); later fields go at the end */
	int count;	       /* of partitions, up to 64: the same on all ranks */
	const void *const *in; /* count pointers, which need last only until the function returns */
};

/*
 * The sum or average over the partitions that the ranks which arrive hold, each counted once. out
 * may be one of the inputs. It needs a job with a quorum, which may be all its ranks.
 */
int weir_allreduce_coded(struct weir_comm *comm, const struct weir_partitions *partitions,
			 void *out, size_t count, enum weir_type type, enum weir_op op,
			 struct weir_coverage *coverage);
int weir_iallreduce_coded(struct weir_comm *comm, const struct weir_partitions *partitions,
			  void *out, size_t count, enum weir_type type, enum weir_op op,
			  struct weir_coverage *coverage, struct weir_work **work);

/* How many calls have gone ahead that this rank has yet to make. */
int weir_comm_behind(struct weir_comm *comm);
/*
 * Makes the oldest of those calls with no input, and gives its result. -EAGAIN if the rank is not
 * behind, and -EINVAL if that result has another count or type; neither counts as a call.
 */
int weir_catch_up(struct weir_comm *comm, void *out, size_t count, enum weir_type type,
		  struct weir_coverage *coverage);

/* Totals since the communicator was opened, as of the last call that finished. */
struct weir_stats {
	size_t sz;		 /* sizeof(struct weir_stats); later fields go at the end */
	uint64_t calls;		 /* that succeeded */
	uint64_t bytes_sent;	 /* of UDP payload, with Weir's headers and all repeats */
	uint64_t bytes_received; /* the same */
	uint64_t retransmissions;
	uint64_t wait_ns; /* for the last rank to make each call, plus a round trip */
};

int weir_comm_stats(struct weir_comm *comm, struct weir_stats *stats);

/* This thread's last failure, as a sentence. */
const char *weir_last_error(void);

/* Fails every rank's current or next call. Safe from any thread, and from a signal handler. */
void weir_comm_abort(struct weir_comm *comm);

/*
 * Leaves the job and frees comm, which may be NULL. No thread may be in a function on it or its
 * work. Unfinished work fails with -ECANCELED, and weir_wait() still frees it.
 */
void weir_comm_close(struct weir_comm *comm);

#ifdef __cplusplus
}
#endif

#endif
