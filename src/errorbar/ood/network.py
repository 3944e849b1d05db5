"""A network, with the user's say in how it is read."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, final

from pydantic import Field, PositiveInt

from errorbar._errors import InputError
from errorbar._settings import Settings
from errorbar.data.images.settings import Images
from errorbar.ood.reading.anatomy import Task

Pooling: TypeAlias = Literal["mean", "max", "first", "flatten"] | Callable[[Any], Any]


@final
class Network(Settings):
    """Pass this in place of a network, where the defaults read it wrongly.

    Args:
        net: A PyTorch, Keras, Hugging Face or errorbar model, or a name such as "timm:resnet18"
            or "hf:owner/model". For features from elsewhere, the head's `(weight, bias)` or None.
        task: Whether the outputs are logits or probabilities, numbers, or themselves features.
        head_layer: The name or index of the last linear layer. Its output becomes the logits.
        pool: How a layer's positions or tokens become one vector, or a dictionary of that by
            layer. A function gets an array of shape `(example, position, channel)`.
        channels: The axis of the inner layers' channels, where it is guessed wrongly.
        preprocess: Turns each batch into the network's input. It may be a Hugging Face tokenizer
            or image processor, or a torchvision transform. Image files reach it as Pillow images.
        images: The `size`, `mean` and `std` for files, Pillow images and bytes, in place of the
            network's own. Floats count as prepared, and `std` then only scales ODIN's step.
        batch_size: How many examples run at once, unless the data come in batches.
    """

    net: Any = Field(exclude=True, repr=False)
    task: Task | None = None
    head_layer: str | int | None = None
    pool: Pooling | Mapping[str, Pooling] = "mean"
    channels: Literal["first", "last"] | None = None
    preprocess: Callable[..., Any] | None = Field(default=None, exclude=True)
    images: Images | None = None
    batch_size: PositiveInt | None = None

    def __init__(self, net: Any, **settings: Any) -> None:
        super().__init__(net=net, **settings)
        given = self.images.model_dump(exclude_defaults=True) if self.images else {}
        if idle := sorted(given.keys() - {"column", "channels", "size", "mean", "std"}):
            raise InputError(f"images takes size, mean and std here, but has no use for {idle[0]}.")


def as_network(net: Any) -> Network:
    return net if isinstance(net, Network) else Network(net)
