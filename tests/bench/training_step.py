"""Times the training steps of a network in bfloat16, under DDP or FSDP2."""

import json
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from training import new_parser

LAYERS, WIDTH = 4, 1024
# DDP lays out its buckets anew in the second step.
UNTIMED_STEPS = 3


def under_ddp(network):
    return DistributedDataParallel(network.bfloat16(), gradient_as_bucket_view=True)


def under_fsdp2(network):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.bfloat16)
    for module in *network, network:
        fully_shard(module, mesh=mesh, mp_policy=policy)
    return network


WRAPPERS = {"DDP": under_ddp, "FSDP2": under_fsdp2}


def main():
    parser = new_parser(__doc__, steps=9, batch=8)
    parser.add_argument("--wrapper", choices=WRAPPERS, required=True)
    options = parser.parse_args()
    dist.init_process_group(options.backend)
    torch.manual_seed(options.seed)
    # ReLU would leave zeros in the gradients, which Weir need not send.
    network = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU())
                              for _ in range(LAYERS)))
    parameters = sum(one.numel() for one in network.parameters())
    model = WRAPPERS[options.wrapper](network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(options.seed + 1 + dist.get_rank())
    inputs, targets = torch.randn(2, options.batch, WIDTH, dtype=torch.bfloat16)

    times = []
    for _ in range(UNTIMED_STEPS + options.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = (model(inputs) - targets).float().square().mean()
        loss.backward()
        optimizer.step()
        times.append(1000 * (time.perf_counter() - start))
    if dist.get_rank() == 0:
        options.report.write_text(json.dumps(
            {"parameters": parameters, "step_ms": times[UNTIMED_STEPS:]}))
