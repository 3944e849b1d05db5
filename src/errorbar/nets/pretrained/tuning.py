"""Tell which parts of a pretrained network train."""

from collections.abc import Collection
from typing import Literal

from torch import Tensor, nn

from errorbar.nets.pretrained.tokenizers import language_models_in
from errorbar.nets.surgery.selection import adapters_in, is_inside, named_parameters

Tuning = Literal["whole", "new parts"]
FEWEST_TO_TUNE = 4_000_000  # Weights. A smaller network is seldom pretrained.


def tuning_of(net: nn.Module, x: Tensor, frozen: Collection[str]) -> Tuning | None:
    """Return None unless `net` holds a large language model, and more than a last layer trains."""
    bodies = [one for one in language_models_in(net) if getattr(one, "base_model", one) is one]
    own = {id(weight): weight.numel() for body in bodies for weight in body.parameters()}
    if sum(own.values()) <= FEWEST_TO_TUNE:
        return None
    adapters, fixed = adapters_in(net), {*frozen, *named_parameters(net, x, ["last"])}
    free = {name: weight for name, weight in net.named_parameters() if name not in fixed}
    whole = any(id(weight) in own and not is_inside(k, adapters) for k, weight in free.items())
    return "whole" if whole else "new parts" if free else None


def unfrozen(net: nn.Module, x: Tensor) -> nn.Module:
    """Switch on the gradients that deployment switched off. A base under adapters stays frozen."""
    if not adapters_in(net):
        return net.requires_grad_()
    for name in named_parameters(net, x, ["adapters", "last"]):
        net.get_parameter(name).requires_grad_()
    return net
