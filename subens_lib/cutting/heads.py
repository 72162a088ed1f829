"""Fresh heads, and heads with a new last layer."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..support.runtime import evaluating, seeded

Init = Callable[[nn.Module], None]
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def own_init(net: nn.Module) -> Init | None:
    """The initialiser that the study's networks carry."""
    return getattr(net, "subens_init", None)


def fresh(head: nn.Module, seed: int, init: Init | None) -> nn.Module:
    """A copy of `head` that remembers nothing of its training: each layer's default start, then `init`."""
    # Drawn on the CPU, so that a seed gives the same head on every device.
    device = next(head.parameters()).device
    head = copy.deepcopy(head).cpu().requires_grad_(True)
    with seeded(seed), torch.no_grad():
        # Children come first, because a layer such as attention overrides the start of its own parts.
        head.apply(_reset)
        if init is not None:
            head.apply(init)
    return head.to(device)


def _reset(module: nn.Module) -> None:
    if isinstance(module, parametrize.ParametrizationList):
        return  # its tensors belong to the layer that holds it
    reset = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    own = list(module.parameters(recurse=False))
    if parametrize.is_parametrized(module):
        own += module.get_submodule("parametrizations").parameters()
    # What the layer's own reset does not reach (a position table, a scale) keeps this draw.
    for parameter in own:
        deviation, mean = torch.std_mean(parameter.float(), correction=0)
        parameter.copy_(mean + deviation * torch.randn(parameter.shape))
    if reset is not None:
        reset()


def replace_last_layer(head: nn.Module, features: Tensor, outputs: int, seed: int, init: Init | None) -> nn.Module:
    """`head`, with the last dense or convolutional layer that it runs replaced by a fresh one of `outputs` units."""
    ran: list[str] = []
    hooks = [
        layer.register_forward_hook(lambda *_, name=name: ran.append(name))
        for name, layer in head.named_modules()
        if isinstance(layer, (nn.Linear, *_CONVOLUTIONS))
    ]
    with evaluating(head):
        head(features.clone())
    for hook in hooks:
        hook.remove()
    if not ran:
        raise ValueError("the head has no dense or convolutional layer to give new outputs: choose an earlier cut")
    old = head.get_submodule(ran[-1])
    with seeded(seed):
        if isinstance(old, _CONVOLUTIONS):
            kind = _CONVOLUTIONS[len(old.kernel_size) - 1]
            shape = {key: getattr(old, key) for key in ("kernel_size", "stride", "padding", "dilation")}
            new: nn.Module = kind(old.in_channels, outputs, **shape)
        else:
            new = nn.Linear(old.get_parameter("weight").shape[1], outputs)
    new = fresh(new, seed, init).to(old.get_parameter("weight"))
    if not ran[-1]:
        return new
    head.set_submodule(ran[-1], new)
    try:
        with evaluating(head):
            fits = head(features.clone()).shape[1:] == (outputs,)
    except RuntimeError:
        fits = False
    if not fits:
        raise ValueError(f"the layers after {ran[-1]!r} fix the number of outputs: give the network {outputs} by hand")
    return head
