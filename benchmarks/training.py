"""The fast ways to train, against one member at a time."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd
import torch
from torch import Tensor, nn

from subens_lib import metrics, models
from subens_lib.cutting import cuts, heads
from subens_lib.study import data
from subens_lib.study.config import Config
from subens_lib.support import timing
from subens_lib.support.devices import CPU, pick_device
from subens_lib.support.runtime import FrozenModule, seeded
from subens_lib.training import graphs
from subens_lib.training.batches import TensorBatches
from subens_lib.training.loop import cross_entropy, train
from subens_lib.training.recipe import Recipe
from subens_lib.training.trainer import MemberToTrain, Trainer

HEADS, EPOCHS = 14, 30


def cached_features(examples: int = 2048, rounds: int = 3) -> pd.DataFrame:
    """Seconds for 14 SVHN heads and 30 epochs. A stack runs in full. Other ways are scaled from one head's epoch."""
    x, y = _noise(examples)
    rows = []
    for cut in (1, 2):
        trunk, head = cuts.split(models.svhn_vgg(), cut, x[:2] / 255)
        trainer = Trainer(trunk, head, x, y, Recipe(EPOCHS, 32, name="paper"), CPU)
        group, repeats = [MemberToTrain(heads.fresh(head, i, None), i, i, "a head") for i in range(1, 1 + HEADS)], 1
        if not trainer.stacks:
            trainer.recipe, group, repeats = replace(trainer.recipe, epochs=1), group[:1], HEADS * EPOCHS
        calls: dict[str, Callable[[], object]] = {
            "plain": partial(_plain_epoch, trunk.eval(), copy.deepcopy(head), x, y),
            "features": partial(trainer.trunk.over, x),
            "heads": partial(trainer.train, group, cross_entropy),
        }
        times = timing.paired(calls, CPU, 0, rounds) / 1000
        plain, fast = HEADS * EPOCHS * times["plain"], times["features"] + repeats * times["heads"]
        seconds = {"plain_s": plain.median(), "fast_s": fast.median(), "speedup": (plain / fast).median()}
        rows.append({"cut": f"SE-{cut}", "examples": examples, **seconds})
    return pd.DataFrame(rows)


def _plain_epoch(trunk: nn.Module, head: nn.Module, x: Tensor, y: Tensor) -> None:
    optimiser = torch.optim.Adam(head.train().parameters())
    for rows in torch.randperm(len(x)).split(32):
        with torch.no_grad():
            features = trunk(x[rows] / 255)
        optimiser.zero_grad()
        cross_entropy(head(features), y[rows]).mean().backward()
        optimiser.step()


def shared_batches(dataset: str = "cifar10", examples: int = 5000, epochs: int = 4) -> pd.DataFrame:
    """Four SE-1 heads that see the same augmented batches, as they would if they shared a trunk pass, or their own."""
    recipe = Recipe(epochs, 64, flip=True, shift=4)
    sets = data.prepare(Config("sharing", "the benchmark", dataset=dataset, train_size=examples), False)
    x, y, held = sets.train.x, sets.train.y, sets.sets["validation"]
    with seeded(0):
        net = models.resnet20() if x.shape[1] == 3 else models.digits_cnn()
    train(net, TensorBatches(x, y, recipe), recipe, cross_entropy, 0, ["the base network"])
    trunk, head = cuts.split(net, 1, x[:2] / 255)
    trainer = Trainer(trunk, head, x, y, recipe, CPU)
    features, rows = FrozenModule(trunk, x[:2], CPU).over(held.x), []
    for batches in ("own", "shared"):
        outputs = []
        for i in range(1, 5):
            member = heads.fresh(head, i, heads.own_init(net))
            trainer.train([MemberToTrain(member, i, i if batches == "own" else 1, f"head {i}")], cross_entropy)
            outputs.append(FrozenModule(member, features[:2], CPU).over(features))
        logits = torch.stack(outputs)
        guesses, probs = logits.argmax(-1), metrics.pool(logits)
        rows.append(
            {
                "batches": batches,
                "disagreement_pct": 100 * float((guesses[:, None] != guesses).float().mean()) * 4 / 3,
                "mutual_information": float(metrics.mutual_information(logits).mean()),
                "error_pct": metrics.error_pct(probs, held.y),
                "nll": metrics.nll(probs, held.y),
            }
        )
    return pd.DataFrame(rows)


def cuda_graphs(device: str = "cuda", members: int = 15, steps: int = 1000) -> pd.DataFrame:
    """Milliseconds for one step of all the members, at the paper's batch sizes. The capture's time is included."""
    where, rows = pick_device(device), []
    if where.type != torch.device(device).type:
        raise ValueError(f"{device} does not work here, so there is nothing to time")
    for build, size, shift in ((models.resnet20, 128, 4), (models.svhn_vgg, 32, 0)):
        x, y = (tensor.to(where) for tensor in _noise(size * steps))
        precision = "bfloat16" if where.type == "cuda" else "float32"
        recipe = Recipe(1, size, name="paper", flip=bool(shift), shift=shift, precision=precision)
        runs = [graphs.Run(build().to(where), i, f"member {i + 1}") for i in range(members)]
        batches = TensorBatches(x, y, recipe)
        calls: dict[str, Callable[[], object]] = {
            "plain": partial(train, runs[0].model, batches, recipe, cross_entropy, 0, ["one"]),
            "graphs": partial(_with_graphs, runs, batches),
        }
        times = timing.paired(calls, where, 0, rounds=1).iloc[0] / steps
        rows.append({"network": build.__name__, "plain_ms": members * times["plain"], "graphs_ms": times["graphs"]})
    return pd.DataFrame(rows)


def _with_graphs(runs: list[graphs.Run], batches: TensorBatches) -> None:
    if not graphs.train_together(runs, batches, cross_entropy):
        raise ValueError("the CUDA graphs could not be captured, so there is nothing to time")


def _noise(examples: int) -> tuple[Tensor, Tensor]:
    """The time of a step does not depend on what the images show."""
    return torch.randint(256, (examples, 3, 32, 32), dtype=torch.uint8), torch.randint(10, (examples,))
