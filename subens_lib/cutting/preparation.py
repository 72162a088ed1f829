"""Turns a user's network into a trunk and a first head with the outputs that the task needs."""

from dataclasses import dataclass

from torch import Tensor, nn

from ..data.named import NamedTensors
from ..support.equivalence import agree, dry_run, probe_inputs
from . import adapting, cuts, flops, heads, replaying


class Untraced(str):
    """The name of a cut that must be made without tracing, because the saved ensemble was cut that way."""


@dataclass
class NetworkInfo:
    """Facts about a cut network that training and prediction need."""

    cut: str | None
    outputs: int
    trunk_flops: int
    head_flops: int
    ending: str | None
    """The network's last function, if it has a bounded range, as ReLU and tanh have."""
    new_layer: bool
    """Whether the last layer has been replaced, and not trained since."""
    frozen_in_trunk: set[str]
    """The names of the trunk's weights that the user had frozen. A head's weights keep their own `requires_grad`."""
    head_is_frozen: bool
    is_transformer: bool
    takes_one_row: bool
    """Whether a batch of one row works. It may fail in a network that calls `squeeze()`."""
    mixes_rows: bool
    """Whether a row's outputs depend on the others in its batch."""
    may_guess: bool = False
    """Whether `fit` may keep a member 1 that only guesses, as the briefly trained network of `advise` can."""


def prepare_network(
    net: nn.Module,
    cut: cuts.Cut,
    example: Tensor,
    regression: bool,
    classes: int | None,
    seed: int,
    init: heads.Init | None,
) -> tuple[nn.Module, nn.Module, NetworkInfo]:
    adapted = adapting.adapt(net, example, classifies=not regression)
    if isinstance(adapted.net, adapting.ManualCut):
        name = None
        trunk, head = adapted.net.ends
        if not set(head.parameters()) or set(head.parameters()) & set(trunk.parameters()):
            raise ValueError("the head must have weights of its own")
    else:
        name = str(cuts.resolve(adapted.net, cut, example))
        trunk, head = cuts.split(adapted.net, name, example, may_trace=not isinstance(cut, Untraced))
    if not set(head.parameters()):
        raise ValueError("the network has no weights")
    trunk_flops, features = flops.count(trunk, example)
    if not isinstance(features, Tensor | NamedTensors | replaying.Features):
        raise TypeError(f"the trunk must give one tensor, not a {type(features).__name__}")
    outputs = 2 if regression else classes or adapted.outputs
    if outputs < 2:
        raise ValueError(
            "the network has one output, but a classifier needs one per class: pass num_classes, or task='regression'"
        )
    new_layer = classes is not None or outputs != adapted.outputs
    if new_layer:
        head = heads.replace_last_layer(head, features, outputs, seed, init)
    whole = nn.Sequential(trunk, head)
    network_info = NetworkInfo(
        cut=name,
        outputs=outputs,
        trunk_flops=trunk_flops,
        head_flops=flops.count(head, features)[0],
        ending=adapted.ending,
        new_layer=new_layer,
        frozen_in_trunk={name for name, weight in trunk.named_parameters() if not weight.requires_grad},
        head_is_frozen=not heads.learns(head),
        is_transformer=bool(getattr(net, "name_or_path", None)),  # loaded Hugging Face models have this attribute
        takes_one_row=_takes_one_row(whole, example),
        mixes_rows=_mixes_rows(whole, example),
    )
    return trunk.requires_grad_(False), heads.ensure_trainable(head), network_info


def _takes_one_row(net: nn.Module, example: Tensor) -> bool:
    try:
        return dry_run(net, example[:1]).ndim == 2
    except adapting.NETWORK_ERRORS:
        return False


def _mixes_rows(net: nn.Module, example: Tensor) -> bool:
    x = probe_inputs(example)[-1]
    try:
        expected = dry_run(net, x)
        found = dry_run(net, x[[0, 1, 0]])[:2]  # the same two rows, in a larger batch
        is_random = not agree(dry_run(net, x, seed=1), expected)
    except adapting.NETWORK_ERRORS:
        return True
    if not expected.is_cpu:  # TF32 rounds batches of two sizes differently
        expected, found = expected.half(), found.half()
    return not is_random and not agree(found, expected)
