"""Decides which parts of an ensemble `fit` trains, in which order, and from which weights."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from ..cutting import heads
from ..cutting.preparation import NetworkInfo
from ..support.runtime import copied, evaluating
from . import methods
from .fitting import Fitter
from .recipe import Recipe
from .trainer import MemberToTrain

log = logging.getLogger("subens")


def recipe_for(network_info: NetworkInfo, recipe: Recipe | None, epochs: int = Recipe.epochs) -> Recipe:
    if not isinstance(recipe, Recipe | None):
        raise TypeError(f"recipe must be a Recipe, such as Recipe(epochs=5), not {recipe!r}")
    if recipe is None:
        return Recipe(3, 32, name="finetune") if network_info.is_transformer else Recipe(epochs)
    if network_info.is_transformer and (recipe.lr or 0) > 1e-3:
        log.warning('A learning rate of %g can destroy a pretrained model. Try Recipe(name="finetune").', recipe.lr)
    return recipe


@dataclass(frozen=True)
class Phases:
    network_info: NetworkInfo
    pretrained: bool | Literal["trunk"]
    joint: bool
    repel: bool
    warm_start: bool

    def check(self, example: Tensor, regression: bool, members: int) -> None:
        ending = self.network_info.ending
        if isinstance(self.pretrained, str) and self.pretrained != "trunk":
            raise ValueError(f'pretrained must be True, False or "trunk", not {self.pretrained!r}')
        if self.joint and (self.pretrained or self.repel):
            raise ValueError("joint trains the trunk and every head at once, so it cannot go with pretrained or repel")
        if self.repel and (regression or example.ndim != 4):
            raise ValueError("repel needs a classifier of images, (N, C, H, W)")
        if ending and regression and (members > 1 or self.network_info.new_layer or not self.pretrained):
            raise ValueError(
                f"the network ends in {ending}, so it cannot reach all of the standardised targets: "
                "remove that last function"
            )
        if ending in ("tanh", "hardtanh", "relu6"):
            raise ValueError(f"the network ends in {ending}, which caps its confidence: remove that last function")

    def starting_points(self, trunk: nn.Module, first: nn.Module) -> tuple[nn.Module, nn.Module]:
        """Return copies of the trunk and of member 1's head. Only the weights to be trained require gradients."""
        trunk, first = copied(trunk), heads.ensure_trainable(copied(first))
        for name, weight in trunk.named_parameters():
            weight.requires_grad_(not self.pretrained and name not in self.network_info.frozen_in_trunk)
        is_kept = self.network_info.head_is_frozen or (self.pretrained and not self.network_info.new_layer)
        if is_kept and self.pretrained != "trunk":
            first.requires_grad_(False)
        return trunk, first

    def other_heads(
        self, trunk: nn.Module, first: nn.Module, example: Tensor, seeds: Sequence[int], init: heads.Init | None
    ) -> list[nn.Module]:
        if not self.warm_start:
            return [heads.fresh(first, seed, init) for seed in seeds]
        with evaluating(trunk):
            new = heads.last_layer(first, trunk(example.clone())) if self.network_info.new_layer else None
        return [heads.warm(first, new, seed, init) for seed in seeds]

    def train(self, fitter: Fitter, trunk: nn.Module, members: Sequence[nn.Module], seeds: Sequence[int]) -> None:
        first, *others = (MemberToTrain(head, i, seeds[i], f"member {i + 1}") for i, head in enumerate(members))
        if self.joint:
            network = methods.JointNetwork(trunk, members)
            fitter.train_network(network, first.seed, "the joint ensemble", methods.Joint(len(members)))
            fitter.history = [row | {"member": i + 1} for i in range(len(members)) for row in fitter.history]
        else:
            head_is_whole_network = not self.pretrained and not list(trunk.parameters())
            if heads.learns(trunk) or (heads.learns(first.head) and head_is_whole_network):
                fitter.train_network(nn.Sequential(trunk, first.head), first.seed, first.name)
            elif heads.learns(first.head):
                fitter.train_heads(trunk, [first])
            fitter.train_heads(trunk, others, methods.Repel() if self.repel else methods.PLAIN)
        if not all(weight.isfinite().all() for part in (trunk, *members) for weight in part.parameters()):
            raise FloatingPointError(f"the weights became NaN or infinite, with {fitter.recipe}. Try a lower lr")
