"""A model as BoTorch's surrogate. It needs the extra `suggest`."""

import warnings
from typing import TYPE_CHECKING, Any, final

from torch import Tensor

from errorbar._errors import InputError, import_extra
from errorbar.model import Model

__all__ = ["Surrogate"]

if TYPE_CHECKING:
    from botorch.models.ensemble import EnsembleModel
else:
    with warnings.catch_warnings(action="ignore"):  # It uses torch.jit, which is deprecated.
        _module = import_extra("botorch.models.ensemble", extra="suggest", purpose="eb.botorch")
    EnsembleModel = _module.EnsembleModel


@final
class Surrogate(EnsembleModel):  # type: ignore[misc]
    """A BoTorch model whose posterior is the draws of `model.to_torch()`, in your own units.

    Its outputs are the targets, the sites of a field, or the probabilities of the classes.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._functions = model.to_torch()
        if self._functions.draws < 2:
            raise InputError("This model makes one draw, so it cannot explore. Use another method.")
        self._num_outputs = self._functions.outputs

    def forward(self, X: Tensor) -> Tensor:
        """Map `(..., q, column)` to `(..., draw, q, output)`."""
        draws = self._functions(X)
        return draws.reshape(len(draws), *X.shape[:-1], -1).movedim(0, -3)

    def posterior(self, X: Tensor, *more: Any, **options: Any) -> Any:
        """Return the noise-free draws. Noise is refused, where BoTorch would leave it out."""
        if options.get("observation_noise", False) is not False:
            raise InputError("These draws have no noise. For noisy results, use model.predict.")
        return super().posterior(X, *more, **options)
