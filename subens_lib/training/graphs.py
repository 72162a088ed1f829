"""Trains several members at once on CUDA. Each has its own stream, and a CUDA graph of its whole training step.

A small network spends most of a step launching kernels, and a graph launches them all with one call. A graph replays
fixed memory addresses, so the epoch's plan, the step counter and the learning rate are tensors that change in place. On
any other device the same step runs without a graph. The capture and the streams have not been run on a GPU.
"""

import copy
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import nn

from ..support.runtime import copied, derive_seed, in_layout, prefer_channels_last, seeded
from . import loop
from .batches import TensorBatches

AT_ONCE = 15
log = logging.getLogger("subens")


class Run(NamedTuple):
    model: nn.Module
    seed: int
    name: str
    checkpoint: loop.Checkpoint | None = None


def train_together(runs: Sequence[Run], batches: TensorBatches, loss: loop.Loss) -> bool:
    """Train each model as `loop.train` would. If they cannot be captured, leave them unchanged and return False."""
    recipe, steps, device = batches.recipe, len(batches), batches.x.device
    members = [_CapturedMember(run, batches, loss) for run in runs]
    if len(members) > 1 and any(member.draws_at_random() for member in members):
        return False  # graphs that replay side by side would share one random state
    try:
        with seeded(0, device):
            for member in members:
                member.capture()
    except RuntimeError as error:
        log.info("%s cannot be captured as a CUDA graph (%s), so it trains the ordinary way.", runs[0].name, error)
        return False
    first = min(member.first_epoch for member in members)
    with loop.step_progress([run.name for run in runs], recipe.epochs * steps, first * steps) as bar:
        for epoch in range(first, recipe.epochs):
            active = [member for member in members if member.first_epoch <= epoch]
            for member in active:
                member.begin(epoch)
            # The seed matters only for a network with random layers. Such a network is the only one in `runs`.
            with loop.seeded_epoch(runs[0].seed, epoch, device):
                for step in range(steps):
                    for member in active:
                        member.advance(step)
                    bar.update()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            for member in active:
                loop.check_loss(member.losses, [member.run.name], recipe, epoch)
                if member.run.checkpoint:
                    member.run.checkpoint.after_epoch(member.model, member.optimiser, epoch + 1)
    for member in members:
        member.run.model.load_state_dict(member.model.state_dict())
        loop.finish(member.run.model)
    return True


class _CapturedMember:
    def __init__(self, run: Run, batches: TensorBatches, loss: loop.Loss) -> None:
        self.run = run
        self.batches = batches
        self.loss = loss
        self.model = loop.for_training(copied(run.model))
        recipe, device = batches.recipe, batches.x.device
        total = recipe.epochs * len(batches)
        self.plan = batches.plan(run.seed, 0)
        self.layout = prefer_channels_last(self.model, batches.take(self.plan[:2])[0])
        self.optimiser = loop.make_optimiser(self.model, recipe, capturable=device.type == "cuda")
        self.first_epoch = run.checkpoint.restore(self.model, self.optimiser) if run.checkpoint else 0
        self.rates = torch.tensor([recipe.rate(step, total) for step in range(total)], device=device)
        self.rate, self.losses = torch.zeros((), device=device), torch.zeros((), device=device)
        self.step = torch.zeros(1, dtype=torch.long, device=device)
        for group in self.optimiser.param_groups:
            group["lr"] = self.rate
        # An epoch's last batch may be shorter, and then has a graph of its own.
        self.sizes = [len(rows) for rows in self.plan.split(recipe.batch_size)[: len(batches)]]
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def draws_at_random(self) -> bool:
        x = in_layout(self.batches.take(self.plan[:2])[0], self.layout)
        outputs = []
        for attempt in range(2):
            with seeded(derive_seed("probe", attempt), x.device), torch.no_grad():
                outputs.append(copied(self.model)(x.clone()))
        return not torch.equal(*outputs)

    def capture(self) -> None:
        """Warm up with real steps, record one, and undo what the warm-up learnt."""
        weights = copy.deepcopy(self.model.state_dict())
        moments = {parameter: copy.deepcopy(state) for parameter, state in self.optimiser.state.items()}
        with self._on_stream(wait=True):
            for size in set(self.sizes):
                for _ in range(3):
                    self.step.zero_()
                    self._learn(size)
                if self.stream is not None:
                    self.graphs[size] = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(self.graphs[size], stream=self.stream):
                        self._learn(size)
            self.model.load_state_dict(weights)
            for parameter, state in self.optimiser.state.items():
                for name, tensor in state.items():
                    tensor.copy_(moments[parameter][name] if parameter in moments else torch.zeros_like(tensor))
        if self.stream is not None:
            self.stream.synchronize()

    def begin(self, epoch: int) -> None:
        with self._on_stream():
            self.plan.copy_(self.batches.plan(self.run.seed, epoch))
            self.step.fill_(epoch * len(self.sizes))

    def advance(self, step: int) -> None:
        size = self.sizes[step]
        with self._on_stream():
            if self.graphs:
                self.graphs[size].replay()
            else:
                self._learn(size)

    def _learn(self, size: int) -> None:
        recipe = self.batches.recipe
        rows = self.step % len(self.sizes) * recipe.batch_size + torch.arange(size, device=self.step.device)
        x, y = self.batches.take(self.plan[rows])
        self.rate.copy_(self.rates[self.step][0])
        self.losses.copy_(loop.learn(self.model, self.optimiser, in_layout(x, self.layout), y, self.loss, recipe))
        self.step += 1

    def _on_stream(self, wait: bool = False) -> AbstractContextManager[object]:
        if self.stream is None:
            return nullcontext()
        if wait:
            self.stream.wait_stream(torch.cuda.current_stream(self.stream.device))
        return torch.cuda.stream(self.stream)
