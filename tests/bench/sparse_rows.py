"""Times all_reduce of an embedding table's sparse gradient, whose rows follow Zipf's law."""

import argparse
import json
import statistics
import time
from pathlib import Path

import torch
import torch.distributed as dist

import pyweir.torch  # noqa: F401

TABLE_ROWS, WIDTH, LOOKUPS, EXPONENT = 1_000_000, 64, 4096, 1.1
UNTIMED, TIMED = 5, 20


def gradients(seed):
    """The popular rows are the same on all ranks, and lie scattered over the table."""
    torch.manual_seed(seed)
    row_of = torch.randperm(TABLE_ROWS)
    popularity = torch.arange(1, TABLE_ROWS + 1, dtype=torch.float64) ** -EXPONENT
    torch.manual_seed(seed * dist.get_world_size() + dist.get_rank() + 1)
    draws = torch.multinomial(popularity, (UNTIMED + TIMED) * LOOKUPS, replacement=True)
    return [torch.sparse_coo_tensor(ids[None], torch.randn(LOOKUPS, WIDTH),
                                    [TABLE_ROWS, WIDTH]).coalesce()
            for ids in row_of[draws].split(LOOKUPS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--report", type=Path, required=True)
    options = parser.parse_args()
    dist.init_process_group(options.backend)

    tensors = gradients(options.seed)
    own_rows = statistics.mean(len(tensor.values()) for tensor in tensors)
    for number, tensor in enumerate(tensors):
        if number == UNTIMED:
            dist.barrier()
            start = time.perf_counter()
        dist.all_reduce(tensor)
    dist.barrier()
    seconds = (time.perf_counter() - start) / TIMED

    if dist.get_rank() == 0:
        union_rows = statistics.mean(len(tensor.coalesce().values()) for tensor in tensors)
        options.report.write_text(json.dumps(
            {"ms": 1000 * seconds, "own_rows": own_rows, "union_rows": union_rows}))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
