"""Makes new heads: freshly initialised, warm-started, or with a new last layer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..support.runtime import copied, evaluating, seeded
from . import replaying

Init = Callable[[nn.Module], None]
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


def own_init(net: nn.Module) -> Init | None:
    """Return the initialiser that the networks in `models` carry, or None for any other network."""
    return getattr(net, "subens_init", None)


def fresh(head: nn.Module, seed: int, init: Init | None) -> nn.Module:
    """Return a copy of `head` with new random weights: each layer's default, and then `init`. Frozen layers stay."""
    # Drawn on the CPU, so that a seed gives the same head on every device.
    device = next(head.parameters()).device
    head = ensure_trainable(copied(head).cpu())
    frozen: list[Tensor] = [p for p in head.parameters() if not p.requires_grad]
    frozen += [buffer for layer in frozen_statistics(head) for buffer in layer.buffers(recurse=False)]
    values = [tensor.clone() for tensor in frozen]
    with seeded(seed), torch.no_grad():
        # `apply` visits children first, so a layer such as attention can override their initial weights.
        head.apply(_reset)
        if init is not None:
            head.apply(init)
        for tensor, value in zip(frozen, values, strict=True):
            tensor.copy_(value)
    return head.to(device)


def warm(head: nn.Module, last: str | None, seed: int, init: Init | None) -> nn.Module:
    """Return a copy of `head` that keeps its weights. Only the layer named `last`, if any, is initialised again."""
    if last == "":
        return fresh(head, seed, init)
    head = ensure_trainable(copied(head))
    if last is not None:
        head.set_submodule(last, fresh(head.get_submodule(last), seed, init))
    return head


def ensure_trainable(head: nn.Module) -> nn.Module:
    """Unfreeze `head` if all of it is frozen, because identical copies of it would not make an ensemble."""
    return head if learns(head) else head.requires_grad_(True)


def learns(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def frozen_statistics(module: nn.Module) -> list[nn.Module]:
    """Return the layers, such as batch norm, whose weights are frozen and whose running statistics must stay too."""
    layers = [layer for layer in module.modules() if layer._buffers and layer._parameters and not layer._modules]
    return [layer for layer in layers if list(layer.parameters()) and not learns(layer)]


def _reset(module: nn.Module) -> None:
    if isinstance(module, parametrize.ParametrizationList):
        return  # its tensors belong to the layer that holds it
    reset = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    own = list(module.parameters(recurse=False))
    if parametrize.is_parametrized(module):
        own += module.get_submodule("parametrizations").parameters()
    # A layer's reset may miss parameters, such as a position table. So first redraw each with its mean and deviation.
    for parameter in own:
        deviation, mean = torch.std_mean(parameter.float(), correction=0)
        parameter.copy_(mean + deviation * torch.randn(parameter.shape))
    if reset is not None and not replaying.reaches_into_trunk(module):
        reset()


def last_layer(head: nn.Module, features: Tensor) -> str:
    """The name of the last dense or convolutional layer that `head` runs."""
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
    return ran[-1]


def replace_last_layer(head: nn.Module, features: Tensor, outputs: int, seed: int, init: Init | None) -> nn.Module:
    """Replace the last layer of `head` by a new one with `outputs` units, and return the head."""
    name = last_layer(head, features)
    old = head.get_submodule(name)
    with seeded(seed):
        if isinstance(old, _CONVOLUTIONS):
            kind = _CONVOLUTIONS[len(old.kernel_size) - 1]
            shape = {key: getattr(old, key) for key in ("kernel_size", "stride", "padding", "dilation")}
            new: nn.Module = kind(old.in_channels, outputs, **shape)
        else:
            new = nn.Linear(old.get_parameter("weight").shape[1], outputs)
    new = fresh(new, seed, init).to(old.get_parameter("weight"))
    if not name:
        return new
    head.set_submodule(name, new)
    try:
        with evaluating(head):
            fits = head(features.clone()).shape[1:] == (outputs,)
    except RuntimeError:
        fits = False
    if not fits:
        raise ValueError(f"the layers after {name!r} fix the number of outputs: change it to {outputs} yourself")
    return head
