"""What the default precision costs on the gradients of three small models, and how exact it is."""

import functools
import gzip
import os

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import pyweir.torch
from groups import in_group

IMAGES = 2000
STEPS = 30
BATCH = 32
LOSS_SCALE = 1024
PAYLOAD_SHARE = 1408 / 1472


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Linear(112, 128), nn.Linear(128, 10)
        self.layers = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(128, 4, 512, 0., batch_first=True), 2)

    def forward(self, images):
        return self.out(self.layers(self.embed(images.view(-1, 7, 112))).mean(1))


def models():
    yield nn.Sequential(nn.Flatten(), nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256),
                        nn.ReLU(), nn.Linear(256, 10))
    yield nn.Sequential(nn.Conv2d(1, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(),
                        nn.Flatten(), nn.Linear(1568, 256), nn.ReLU(), nn.Linear(256, 10))
    yield Transformer()


def read(path, header, count):
    with gzip.open(path) as file:
        return torch.tensor(np.frombuffer(file.read(header + count), np.uint8, offset=header))


def gradients(rank):
    """Rank 0 trains each model for a while. Every rank then yields its own batch's gradient."""
    path = os.environ["IMAGES"]
    images = read(path, 16, IMAGES * 784).view(-1, 1, 28, 28) / 255
    labels = read(path.replace("images-idx3", "labels-idx1"), 8, IMAGES).long()

    def backward(model):
        batch = torch.randint(IMAGES, (BATCH,))
        model.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()

    torch.manual_seed(rank)
    for model in models():
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(0 if rank else STEPS):
            backward(model)
            optimizer.step()
        for weights in model.parameters():
            dist.broadcast(weights.data, 0)
        backward(model)
        yield torch.cat([weights.grad.flatten() for weights in model.parameters()])


def summed(values):
    """Also the bytes of payload for each element. Polls only add to those, so the least counts."""
    costs = []
    for _ in range(3):
        total = values.clone()
        dist.barrier()
        before = pyweir.torch.stats().bytes_received
        dist.all_reduce(total)
        costs.append(pyweir.torch.stats().bytes_received - before)
    least = torch.tensor(min(costs))
    dist.all_reduce(least, dist.ReduceOp.MIN)
    return total.double(), least.item() * PAYLOAD_SHARE / len(values)


def check_float32(terms, rank):
    total, cost = summed(terms[rank])
    exact, largest = terms.double().sum(0), terms.abs().amax(0).double()
    bound = len(terms)**2 * 2**-24 * largest + 2**-23 * exact.abs() + 2**-149
    assert ((total - exact).abs() <= bound).all() and cost <= 4.3, cost


def check_16_bits(terms, rank):
    """Each error is taken as a share of its element's largest term."""
    total, cost = summed(terms[rank])
    ring = functools.reduce(lambda a, b: (a.float() + b.float()).to(terms.dtype), terms)
    exact, largest = terms.double().sum(0), terms.double().abs().amax(0).clamp(min=2**-149)
    ours, rings = (((one - exact) / largest).norm() for one in (total, ring.double()))
    assert ours < rings and cost <= 2.3, (terms.dtype, ours / rings, cost)


@in_group
def few_bytes(rank, size):
    for own in gradients(rank):
        terms = own.new_empty(size, len(own))
        dist.all_gather(list(terms), own)
        check_float32(terms, rank)
        check_16_bits(terms.bfloat16(), rank)
        check_16_bits((terms * LOSS_SCALE).half(), rank)
