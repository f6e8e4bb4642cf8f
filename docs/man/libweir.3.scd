libweir(3) "Weir @VERSION@" "Weir"

# NAME

libweir - collectives that a Weir box adds up in its kernel

# SYNOPSIS

```
#include <weir/weir.h>
#include <weir/rows.h>
```

Compile and link with *pkg-config --cflags --libs libweir*.

# DESCRIPTION

The box is a host on which *weir*(8) has set up a job. The job's processes, its
ranks, each open a communicator to it, and then make the same collective calls in
the same order. Every rank gets the same bits. No privileges are needed.

Any thread may call any function, until the communicator is closed. Threads that
share one must agree on the order of its collectives themselves. A communicator
does not survive *fork*(2); the child may only close it.

Set the field _sz_ of each struct to its size, and zero the fields that you do
not use. Later versions add fields at the end.

## Communicators

@declare weir_comm_opts weir_comm_open

Joins a job, and returns once all its ranks have. With _opts_ NULL, everything
comes from the environment. After its ranks have closed or died, a job can be
opened again, with any size up to its limit.

With no address, ranks that all share a host sum in shared memory, and need no
box, job or key.

A job runs one launch at a time. Any number of _independent_ communicators can
run beside it, within the box's limit on subsets.

@declare weir_host_id

Gives a number that is the same in processes that count as being on one host. A
program whose ranks can talk some other way compares them, and sets _host_ranks_.

@declare weir_comm_subset

Opens a communicator whose rank i is the parent's _ranks_[i]. Just those ranks
call this, with the same list and tag. Tags tell apart uses of one list that
several threads make at once. The new communicator has the parent's timeouts and
precision, and may outlive it.

@declare weir_comm_rank weir_comm_size

Return the caller's rank, from 0, and the number of ranks.

@declare weir_precision weir_comm_set_precision

Sets how later calls sum and average floats, which travel as fixed point.

@declare weir_comm_set_timeout

Replaces _timeout_ms_, for the calls in flight too. A subset starts with its
parent's, and may then be given a longer one.

@declare weir_stats weir_comm_stats

Gives the totals since the communicator was opened, as of the last call that
finished. The rank that waits least is the slowest.

@declare weir_comm_abort

Fails every rank's current or next call. It is safe in a signal handler.

@declare weir_comm_close

Leaves the job and frees _comm_, which may be NULL. No thread may be in a
function on it or its work. Unfinished work fails with -ECANCELED, and must still
be waited for.

## Collectives

@declare weir_type weir_op

Integer sums wrap. An integer average is the wrapped sum over the size, toward
zero. _in_ and _out_ may be the same, or placed as each call says; any other
overlap is refused.

@declare weir_allreduce

Combines the _count_ elements of all ranks, and gives every rank the result.

@declare weir_reduce

The same, but only the root's _out_ is written. The others' may be NULL.

@declare weir_reduce_scatter

_in_ has _count_ elements for each rank, which gets that part of the result. In
place, _out_ is this rank's part of _in_.

@declare weir_allgather

_out_ gets _count_ elements from each rank. In place, _in_ is this rank's part of
_out_.

@declare weir_broadcast

Copies the root's _buffer_ to every other rank's.

@declare weir_barrier

Returns once every rank has called it.

## Non-blocking collectives

@declare weir_iallreduce weir_ireduce weir_ireduce_scatter weir_iallgather weir_ibroadcast weir_ibarrier

These start the same calls, and leave them to a background thread. Any number may
be in flight. They finish in order, and one that uses an earlier one's buffer
waits for it. The buffers belong to the call until it has finished. Unless these
fail, _work_ must be waited for once.

@declare weir_test

Returns -EINPROGRESS until the call has finished, and then its result.

@declare weir_wait

Waits for the call, frees _work_, and returns the call's result.

@declare weir_wait_for

As *weir_test*(), after waiting up to _timeout_ms_. It does not free _work_, and
an unfinished call goes on in the background.

@declare weir_comm_defer_starts

From now on, a started call need not begin before *weir_wait*() or
*weir_wait_for*(), whose timeout may be 0. A caller that waits at once then
wakes no thread, and is as quick as a blocking call.

## Stragglers

In a job with a quorum, an allreduce's sum or average may go ahead without the
late ranks. They still get the same result, when they make the call.

@declare weir_comm_quorum

Returns the job's quorum, or 0 if it has none. A subset has none.

@declare weir_comm_use_quorum

With _use_ 0, later calls of *weir_allreduce*() and *weir_iallreduce*() wait for
every rank.

@declare weir_coverage weir_allreduce_quorum weir_iallreduce_quorum

A sum or average, in a job of up to 64 ranks, that says who contributed.
_coverage_ may be NULL.

@declare weir_partitions weir_allreduce_coded weir_iallreduce_coded

The sum or average over the partitions that the ranks which arrive hold, each
counted once. _in_[p] is partition p's vector, or NULL if the rank lacks it.
_out_ may be one of them. The job needs a quorum, which may be all its ranks.

@declare weir_comm_behind

Returns how many calls have gone ahead that this rank has yet to make.

@declare weir_catch_up

Makes the oldest of those calls with no input, and gives its result. It returns
\-EAGAIN if the rank is not behind, and -EINVAL if that result has another count
or type; neither counts as a call.

## Rows of a table

@declare weir_rows weir_allreduce_rows

Gives the rows that any rank gave, by rising id. They have the bits that
*weir_allreduce*() would give for the whole table, but neither time nor memory
depends on the table's size. After a failure the result is NULL. It always waits
for every rank, and no other thread may start a collective on _comm_ meanwhile.

@declare weir_rows_free

Frees a result, with its ids and values. It may be NULL.

# RETURN VALUE

Unless said otherwise, 0 or a negative errno.

@declare weir_last_error

Returns this thread's last failure, as a sentence.

# ERRORS

*-EINVAL*
	A rank has a bad argument, or ranks disagree on the call. All ranks get it.
	_out_ is untouched, and the communicator still works.

*-ETIMEDOUT*
	No progress for the timeout, or no answer from the box for the job's
	lease. The error names the missing ranks, or the box.

*-ECONNRESET*
	A needed rank died or closed, the job was deleted, or Weir was detached.

*-ECANCELED*
	A rank aborted.

After the last three, _out_ may be partly written, and all later calls fail too:
close the communicator and open it again. Opening also gives:

*-EACCES*
	The key is wrong.

*-ENOENT*
	The box has no such job.

*-EBUSY*
	Two workers claim one rank, or another launch holds the job.

*-ENOSPC*
	The box or the tenant has no room.

# ENVIRONMENT

A field that is set in _opts_ overrides its variable.

*WEIR_ADDR*
	The box, as HOST[:PORT] or [IPV6][:PORT]. The default port is 9347. Several,
	joined by commas, are stripes: each adds the share of every call that its
	link can carry. If this host has a box of its own, the hosts add shares too.

*WEIR_HOST_BOX*, *WEIR_FIRST_BOX*
	This host's own box, and the one at which the hosts meet. *weir run* sets them.
	Otherwise a box that has the job is looked for on port 9347, at this host's
	address toward *MASTER_ADDR*.

*WEIR_STANDBY*
	Where to go on if the box is lost, in the same form.

*WEIR_LAUNCH*
	Any text that is the same on all ranks of one launch, and new for each. Ranks
	of different launches never run together. By default it comes from the
	variables of torchrun, Slurm or PMIx.

*WEIR_JOB*
	The job's name.

*WEIR_KEY_FILE*, *WEIR_KEY*
	A file that holds the job's key, or else the key.

*RANK*, *WORLD_SIZE*
	As torchrun sets them. Without them, Open MPI's or else Slurm's variables
	are used.

*WEIR_TIMEOUT*, *WEIR_JOIN_TIMEOUT*
	A call's longest wait without progress, and the longest that a join may take,
	such as 30s. The defaults are 30min and 5min.

*WEIR_PRECISION*
	*level* (the default), *element*, *block* or *half*.

*WEIR_BACKLOG*
	How many bytes of results to keep for a late rank. The default is 256M.

*WEIR_THREADS*
	How many threads share a large call: 1 to 16, or *auto* (the default), which
	follows the link's speed and the CPUs. A job gets the fewest that any rank
	asks for.

*WEIR_SHM*
	0 keeps the ranks of one host from sharing memory.

*WEIR_SPARSE*
	0 sends blocks that are zero on every rank like any others.

# EXAMPLES

```
#include <stdio.h>
#include <weir/weir.h>

int main(void)
{
    float gradient[1000] = { 1 };
    struct weir_comm *comm;

    if (weir_comm_open(&comm, NULL) ||
        weir_allreduce(comm, gradient, gradient, 1000, WEIR_F32, WEIR_SUM)) {
        fprintf(stderr, "%s\\n", weir_last_error());
        return 1;
    }
    printf("rank %d: %g\\n", weir_comm_rank(comm), gradient[0]);
    weir_comm_close(comm);
    return 0;
}
```

On each of eight workers, with its own rank:

```
cc sum.c $(pkg-config --cflags --libs libweir) -o sum
WEIR_ADDR=box WEIR_JOB=train WEIR_KEY_FILE=train.key \\
    RANK=0 WORLD_SIZE=8 ./sum
```

# SEE ALSO

*weir*(8), *libweir-rpc*(3), *libweir-mpi*(7)
