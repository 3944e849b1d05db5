"""The Gauss-Newton matrix of a network's loss, held as its eigenvalues and eigenvectors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, Self, final

import torch
from torch import Tensor

from errorbar.heads.base import precise
from errorbar.inference.jacobians import Jacobian, Outer, dense
from errorbar.training.members import State, prefixed, section

Form = Literal["diagonal", "kronecker", "full"]
Terms = Iterable[tuple[dict[str, Jacobian], Tensor]]


@final
@dataclass(frozen=True)
class Curvature:
    """A symmetric matrix over some weights.

    Attributes:
        values: For each weight tensor, as many eigenvalues as it has entries.
        rows, columns: Where the eigenvectors are Kronecker products, their two factors.
        vectors: The eigenvectors of a full matrix. With none of these three, it is diagonal.
    """

    values: State
    rows: State
    columns: State
    vectors: Tensor | None = None

    @classmethod
    def of(cls, terms: Terms, form: Form) -> Self:
        """Sum J' F J over examples, given batches of Jacobians J and Fisher informations F."""
        if form == "full":
            return cls._full(terms)
        sums: dict[str, Tensor] = {}
        examples = 0
        for jacobians, information in terms:
            examples += len(information)
            for name, jacobian in jacobians.items():
                if form == "kronecker" and isinstance(jacobian, Outer):
                    parts = dict(
                        zip(("rows", "columns"), _factors(jacobian, information), strict=True)
                    )
                else:
                    parts = {"values": _diagonal(jacobian, information)}
                for part, term in parts.items():
                    key = f"{part}.{name}"
                    sums[key] = sums.get(key, 0) + precise(term)
        values, rows, columns = section(sums, "values"), {}, {}
        for name, factor in section(sums, "rows").items():
            of_rows, rows[name] = _eigen(factor)
            of_columns, columns[name] = _eigen(sums[f"columns.{name}"] / examples)
            values[name] = torch.outer(of_rows, of_columns).flatten()
        return cls({name: values[name].float() for name in sorted(values)}, rows, columns)

    @classmethod
    def _full(cls, terms: Terms) -> Self:
        total: Tensor | int = 0
        for jacobians, information in terms:
            parts = {name: dense(jacobians[name]) for name in sorted(jacobians)}
            whole = precise(torch.cat(list(parts.values()), dim=-1))
            total += whole.flatten(0, 1).T @ (precise(information) @ whole).flatten(0, 1)
        values, vectors = _eigen(torch.as_tensor(total))
        sizes = [part.shape[-1] for part in parts.values()]
        return cls(dict(zip(parts, values.split(sizes), strict=True)), {}, {}, vectors)

    @classmethod
    def from_state(cls, state: State) -> Self:
        values, rows, columns = (section(state, part) for part in ("values", "rows", "columns"))
        return cls(values, rows, columns, state.get("vectors"))

    def state(self) -> dict[str, Tensor]:
        state = {} if self.vectors is None else {"vectors": self.vectors}
        for part in ("values", "rows", "columns"):
            state |= prefixed(getattr(self, part), part)
        return state

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The new names must sort as the old ones do."""
        parts = self.values, self.rows, self.columns
        values, rows, columns = ({names[k]: v for k, v in part.items()} for part in parts)
        return type(self)(values, rows, columns, self.vectors)

    def affine(self, factor: float, shift: float) -> Self:
        """Return `factor` times this matrix, plus `shift` times the identity."""
        values = {name: factor * value + shift for name, value in self.values.items()}
        return type(self)(values, self.rows, self.columns, self.vectors)

    def covariance(self, jacobians: dict[str, Jacobian], *, whole: bool) -> Tensor:
        """Return J H^-1 J' for each example: the `whole` matrix, or its diagonal."""
        if self.vectors is not None:
            flat = torch.cat([dense(jacobians[name]) for name in self.values], dim=-1)
            values = torch.cat(list(self.values.values()))
            return _weighted_square(flat @ self.vectors, 1 / values, whole)
        each = (self._block(name, jacobians[name], whole) for name in self.values)
        return torch.stack(list(each)).sum(0)

    def _block(self, name: str, jacobian: Jacobian, whole: bool) -> Tensor:
        variances = 1 / self.values[name]
        if not isinstance(jacobian, Outer):
            return _weighted_square(jacobian, variances, whole)
        slopes, inputs = jacobian
        if jacobian.is_output:
            slopes = self.rows[name][None, :, None] if name in self.rows else slopes[:1]
        elif name in self.rows:
            slopes = slopes @ self.rows[name]
        inputs = inputs @ self.columns[name] if name in self.rows else inputs
        if not jacobian.is_simple:
            return _weighted_square(dense(Outer(slopes, inputs)), variances, whole)
        of_rows = inputs.square() @ variances.view(-1, inputs.shape[-1]).T
        return _weighted_square(slopes[:, :, 0], of_rows, whole)

    def draw(self) -> dict[str, Tensor]:
        """Return flat pieces of a normal vector that has this matrix as its precision."""
        parts = {name: torch.randn_like(v) * v.rsqrt() for name, v in self.values.items()}
        if self.vectors is not None:
            whole = self.vectors @ torch.cat(list(parts.values()))
            return dict(zip(parts, whole.split([len(p) for p in parts.values()]), strict=True))
        for name, rows in self.rows.items():
            parts[name] = (rows @ parts[name].view(len(rows), -1) @ self.columns[name].T).flatten()
        return parts


def _weighted_square(root: Tensor, weights: Tensor, whole: bool) -> Tensor:
    if whole:
        return (root * weights) @ root.mT
    return (torch.atleast_2d(weights) @ root.square().squeeze(0).mT).view(-1, root.shape[1])


def _factors(jacobian: Outer, information: Tensor) -> tuple[Tensor, Tensor]:
    """Return the terms of the two Kronecker factors (Grosse and Martens, 2016)."""
    slopes, inputs = jacobian
    columns = precise(inputs.flatten(0, 1))
    of_columns = columns.T @ columns / inputs.shape[1]
    if jacobian.is_output:
        return information.sum(0), of_columns
    weighted = (information @ slopes.flatten(2)).view(-1, slopes.shape[-1])
    return slopes.flatten(0, 2).T @ weighted, of_columns


def _diagonal(jacobian: Jacobian, information: Tensor) -> Tensor:
    if isinstance(jacobian, Outer) and jacobian.is_simple:
        slopes, inputs = jacobian.slopes[:, :, 0], jacobian.inputs[:, 0]
        if jacobian.is_output:
            return (information.diagonal(dim1=1, dim2=2).T @ inputs.square()).flatten()
        return ((slopes * (information @ slopes)).sum(1).T @ inputs.square()).flatten()
    flat = dense(jacobian)
    return (flat * (information @ flat)).sum((0, 1))


def _eigen(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix)
    return values.clamp(min=0).float(), vectors.float().contiguous()
