"""From a user's network to a trunk and a first head that give what the task needs."""

from dataclasses import dataclass

from torch import Tensor, nn

from ..data.named import Named
from ..support.proofs import agree, probes, trial
from . import adapting, cuts, flops, heads, replaying


class Untraced(str):
    """A cut that is to be made without tracing, as it was when an ensemble was saved."""


@dataclass
class Anatomy:
    cut: str | None
    outputs: int
    trunk_flops: int
    head_flops: int
    ending: str | None
    """The bounded function in which the network ends."""
    new_layer: bool
    """Whether the last layer has been replaced, and not trained since."""
    frozen_in_trunk: set[str]
    """The weights that the user had frozen. In a head, they keep their own flags."""
    head_is_frozen: bool
    is_transformer: bool
    takes_one_row: bool
    """A network that calls `squeeze()` may not."""
    mixes_rows: bool
    """Whether a row's outputs depend on the others in its batch."""


def dissect(
    net: nn.Module,
    cut: cuts.Cut,
    example: Tensor,
    regression: bool,
    classes: int | None,
    seed: int,
    init: heads.Init | None,
) -> tuple[nn.Module, nn.Module, Anatomy]:
    adapted = adapting.adapt(net, example, classifies=not regression)
    if isinstance(adapted.net, adapting.ByHand):
        name, (trunk, head) = None, adapted.net.ends
        if not set(head.parameters()) or set(head.parameters()) & set(trunk.parameters()):
            raise ValueError("the head must have weights of its own")
    else:
        name = str(cuts.resolve(adapted.net, cut, example))
        trunk, head = cuts.split(adapted.net, name, example, may_trace=not isinstance(cut, Untraced))
    if not set(head.parameters()):
        raise ValueError("the network has no weights")
    trunk_flops, features = flops.count(trunk, example)
    if not isinstance(features, Tensor | Named | replaying.Features):
        raise TypeError(f"the trunk must give one tensor, not a {type(features).__name__}")
    outputs = 2 if regression else classes or adapted.outputs
    if outputs < 2:
        raise ValueError("a classifier needs a logit per class, not one: pass num_classes, or task='regression'")
    new_layer = classes is not None or outputs != adapted.outputs
    if new_layer:
        head = heads.replace_last_layer(head, features, outputs, seed, init)
    whole = nn.Sequential(trunk, head)
    anatomy = Anatomy(
        cut=name,
        outputs=outputs,
        trunk_flops=trunk_flops,
        head_flops=flops.count(head, features)[0],
        ending=adapted.ending,
        new_layer=new_layer,
        frozen_in_trunk={name for name, weight in trunk.named_parameters() if not weight.requires_grad},
        head_is_frozen=not heads.learns(head),
        is_transformer=bool(getattr(net, "name_or_path", None)),  # as a loaded Hugging Face model has
        takes_one_row=_takes_one_row(whole, example),
        mixes_rows=_mixes_rows(whole, example),
    )
    return trunk.requires_grad_(False), heads.learning(head), anatomy


def _takes_one_row(net: nn.Module, example: Tensor) -> bool:
    try:
        return trial(net, example[:1]).ndim == 2
    except adapting.NETWORK_ERRORS:
        return False


def _mixes_rows(net: nn.Module, example: Tensor) -> bool:
    x = probes(example)[-1]
    try:
        expected, found = trial(net, x), trial(net, x[[0, 1, 0]])[:2]
        is_random = not agree(trial(net, x, seed=1), expected)
    except adapting.NETWORK_ERRORS:
        return True
    if not expected.is_cpu:  # TF32 rounds batches of two sizes differently
        expected, found = expected.half(), found.half()
    return not is_random and not agree(found, expected)
