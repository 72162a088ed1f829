"""In a notebook, finished training leaves no progress bar behind. Only a failure leaves a red one."""

import pytest
import torch
from torch import nn
from tqdm.notebook import tqdm

from subens_lib import Recipe, SubEnsemble, models
from subens_lib.training import graphs, loop
from subens_lib.training.batches import TensorBatches


@pytest.fixture
def bars(monkeypatch):
    """The bars that training opens, as the widgets that JupyterLab would show."""
    opened = []

    def notebook_bar(**options):
        opened.append(tqdm(**options))
        return opened[-1]

    monkeypatch.setattr(loop, "tqdm", notebook_bar)
    return opened


@pytest.fixture
def rows():
    return torch.randn(64, 4), torch.randint(2, (64,))


def state(bar):
    if bar.container.children[1].bar_style == "danger":
        return "red"
    return "removed" if bar.container.comm is None else "shown"


class AfterTwoEpochs:
    def restore(self, model, optimiser):
        return 2

    def after_epoch(self, model, optimiser, finished):
        pass


def test_early_stopping_removes_the_bars(bars, rows):
    x, y = rows
    ensemble = SubEnsemble(models.mlp(4, 2), 1, 2, x)
    ensemble.fit(x, y, recipe=Recipe(50, 32), validation=(x, 1 - y), patience=1)
    assert ensemble.history["epoch"].max() < 50
    assert [state(bar) for bar in bars] == ["removed", "removed"]


@pytest.mark.parametrize("epochs", [2, 3])
def test_resumed_training_removes_its_bar(bars, rows, epochs):
    recipe = Recipe(epochs, 32)
    batches = TensorBatches(*rows, recipe)
    loop.train(nn.Linear(4, 2), batches, recipe, loop.cross_entropy, 0, ["a"], AfterTwoEpochs())
    graphs.train_together([graphs.Run(nn.Linear(4, 2), 0, "a", AfterTwoEpochs())], batches, loop.cross_entropy)
    assert [(bar.n, state(bar)) for bar in bars] == [(2 * epochs, "removed")] * 2


def test_a_failure_leaves_its_bar_in_red(bars, rows):
    x, y = rows
    with pytest.raises(FloatingPointError):
        SubEnsemble(models.mlp(4, 2), 1, 2, x).fit(x, y, recipe=Recipe(50, 16, lr=1e30))
    assert [state(bar) for bar in bars] == ["red"]
