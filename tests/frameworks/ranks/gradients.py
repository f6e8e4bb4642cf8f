"""What the default precision costs on the gradients of three small models, and how exact it is."""

import gzip
import os

import numpy as np
import torch
from torch import nn

import pyweir

IMAGES = 2000
STEPS = 30
BATCH = 32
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


def gradients(comm):
    """Rank 0 trains each model for a while. Every rank then yields its own batch's gradient."""
    path = os.environ["IMAGES"]
    images = read(path, 16, IMAGES * 784).view(-1, 1, 28, 28) / 255
    labels = read(path.replace("images-idx3", "labels-idx1"), 8, IMAGES).long()

    def backward(model):
        batch = torch.randint(IMAGES, (BATCH,))
        model.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()

    torch.manual_seed(comm.rank)
    for model in models():
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(0 if comm.rank else STEPS):
            backward(model)
            optimizer.step()
        weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
        nn.utils.vector_to_parameters(torch.tensor(comm.broadcast(weights, root=0)),
                                      model.parameters())
        backward(model)
        yield torch.cat([one.grad.flatten() for one in model.parameters()]).numpy()


def payload_bytes(comm, values):
    """For each element. Polls and repeats only add to it, so the least of some tries is taken."""
    tries = []
    for _ in range(3):
        comm.barrier()
        before = comm.stats().bytes_received
        comm.allreduce(values)
        tries.append(comm.stats().bytes_received - before)
    return comm.allreduce(np.array([min(tries)]), "min")[0] * PAYLOAD_SHARE / len(values)


def few_bytes():
    with pyweir.Communicator() as comm:
        for values in gradients(comm):
            exact = comm.allreduce(np.float64(values))
            largest = np.float64(comm.allreduce(abs(values), "max"))
            bound = comm.size**2 * 2**-24 * largest + 2**-23 * abs(exact) + 2**-149
            assert (abs(comm.allreduce(values) - exact) <= bound).all()
            cost = payload_bytes(comm, values)
            assert cost <= 4.3, cost
