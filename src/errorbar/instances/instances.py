"""The instances of one image, and the certainty of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, final

import numpy as np
from numpy.typing import ArrayLike

from errorbar._arrays import Array, Floats, read_only, row_blocks, to_numpy
from errorbar._errors import InputError, count, suggest
from errorbar.instances.outlines import is_hole, trace
from errorbar.instances.shapes import Shapes, areas_of

if TYPE_CHECKING:
    import pandas as pd

Which = Literal["inner", "median", "outer"]
SCORES = ("spatial", "fractional", "hybrid")


@final
@dataclass(frozen=True, eq=False, repr=False)
class Instances:
    """Every object that any pass found in one image. Get it from `cluster` or `cluster_radial`.

    The members of an instance are its shapes in the passes that found it. Instances are ordered
    by fractional and then spatial certainty, highest first. Instance `i` has the id `i + 1`.

    Attributes:
        shape: The height and width of the image.
        spatial: The mean IoU of the members with the median shape.
        fractional: The share of the passes that found the instance.
        area: The number of pixels in the median shape.
        area_std: The standard deviation of the members' areas, which is 0 for a lone member.
        centroid: Shape `(n, 2)`: the mean row and column of all the members' pixels.
        counts: The number of objects in each pass.
        probability: From a model of instances, the calibrated chance that each is right. Else None.
        flag: From such a model, why the image is unlike those in training. Else "".
    """

    shape: tuple[int, int]
    spatial: Floats
    fractional: Floats
    area: Array
    area_std: Floats
    centroid: Floats
    counts: Array
    _shapes: Mapping[str, Shapes]
    _origin: str
    probability: Floats | None = None
    flag: str = ""

    @property
    def hybrid(self) -> Floats:
        """The product of spatial and fractional certainty."""
        return read_only(self.spatial * self.fractional)

    @property
    def in_consensus(self) -> Array:
        """Whether more than half of the passes found the instance. These come first."""
        return read_only(self.fractional > 0.5)

    @cached_property
    def labels(self) -> Array:
        """The consensus label image: `to_labels(in_consensus)`."""
        return read_only(self.to_labels(self.in_consensus))

    def to_labels(self, keep: ArrayLike) -> Array:
        """Draw the ids of the median shapes that `keep` marks. A shared pixel gets the lowest."""
        chosen = to_numpy(keep, "keep")
        if chosen.dtype != bool or chosen.shape != (len(self),):
            raise InputError(
                f"keep needs a boolean for each of {count(len(self), 'instance')}, such as "
                f"found.hybrid > 0.8, but has shape {chosen.shape} and type {chosen.dtype}."
            )
        rows, background = np.flatnonzero(chosen).astype(np.int32), len(self) + 1
        image = np.full(self.shape, background, dtype=np.int32)
        pixels = self._shapes["median"][rows].indices
        np.minimum.at(image.reshape(-1), pixels, np.repeat(rows + 1, self.area[rows]))
        return image % background

    def pixels(self, index: int, which: Which = "median") -> tuple[Array, Array]:
        """Return the rows and columns of one shape, for use as `image[found.pixels(0)]`.

        The "inner" shape lies within every member, and may be empty. The "outer" holds them all.
        """
        if which not in self._shapes:
            raise InputError(f"There is no shape {which!r}. {suggest(which, self._shapes)}")
        if not isinstance(index, int | np.integer) or not 0 <= index < len(self):
            raise InputError(
                f"There is no index {index!r} among {count(len(self), 'instance')}. "
                "An index is the id less 1."
            )
        shapes = self._shapes[which]
        flat = shapes.indices[shapes.indptr[index] : shapes.indptr[index + 1]]
        return np.divmod(np.sort(flat), self.shape[1])

    def outline(self, index: int, which: Which = "median") -> list[Floats]:
        """Return a closed line `(corners, 2)` of rows and columns around each part and hole.

        The lines follow the edges of `pixels(index, which)`, whose centres are whole numbers.
        """
        return trace(*self.pixels(index, which))

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each instance."""
        import pandas as pd

        names = ("in_consensus", *SCORES, "area", "area_std")
        return pd.DataFrame(
            {"id": np.arange(len(self)) + 1}
            | {name: getattr(self, name) for name in names}
            | {f"{which}_area": areas_of(self._shapes[which]) for which in ("inner", "outer")}
            | {"row": self.centroid[:, 0], "column": self.centroid[:, 1]}
            | (
                {}
                if self.probability is None
                else {"probability": self.probability, "flag": self.flag}
            )
        )

    def to_geojson(self) -> dict[str, Any]:
        """Return a GeoJSON collection with the inner, median and outer outline of each instance.

        Coordinates are the x and y of pixels' corners, from the top left. Each feature has the
        properties `id`, `outline` and `in_consensus`, and any `probability`. An empty shape has no
        geometry.

        ```python
        Path("outlines.geojson").write_text(json.dumps(found.to_geojson()))
        ```
        """
        features = []
        for index, agreed in enumerate(self.in_consensus.tolist()):
            for which in ("inner", "median", "outer"):
                polygons: list[list[Any]] = []
                for ring in self.outline(index, which):
                    if not is_hole(ring):
                        polygons.append([])
                    polygons[-1].append((ring[:, ::-1] + 0.5).astype(int).tolist())
                geometry = {"type": "MultiPolygon", "coordinates": polygons} if polygons else None
                properties = {"id": index + 1, "outline": which, "in_consensus": agreed}
                if self.probability is not None:
                    properties["probability"] = round(self.probability[index].item(), 6)
                features.append({"type": "Feature", "properties": properties, "geometry": geometry})
        return {"type": "FeatureCollection", "features": features}

    def __len__(self) -> int:
        """Return the number of instances."""
        return len(self.spatial)

    def __repr__(self) -> str:
        agreed = int(self.in_consensus.sum())
        return f"<Instances: {len(self):,} from {self._origin}; {agreed:,} in the consensus>"


@final
class Members(NamedTuple):
    """The objects of all the passes, the instance that each belongs to, and each pass's count."""

    shapes: Shapes
    owner: Array
    counts: Array


def summarise(
    members: Members, shapes: Mapping[str, Shapes], shape: tuple[int, int], origin: str
) -> Instances:
    """Score clusters whose inner, median and outer shapes are known."""
    median, owner, areas = shapes["median"], members.owner, areas_of(members.shapes)
    area, size = areas_of(median), np.bincount(owner)

    def mean(values: Array) -> Floats:
        return np.bincount(owner, values) / size

    shared, position = np.zeros(len(owner)), np.zeros((2, len(owner)))
    # Blocks, because each member needs its own copy of the median shape.
    for rows in row_blocks(len(owner), int(areas.sum()) // max(len(owner), 1), cells=2**20):
        block = members.shapes[rows]
        shared[rows] = areas_of(block.multiply(median[owner[rows]]))
        coordinates = np.divmod(block.indices, shape[1])
        position[:, rows] = np.add.reduceat(coordinates, block.indptr[:-1], 1, dtype=np.int64)

    spatial = mean(shared / (areas + area[owner] - shared))
    centroid = np.column_stack([mean(total) / mean(areas) for total in position])
    # Rounded, so that the order of a sum cannot decide an id.
    order = np.lexsort((*centroid.T[::-1].round(6), -spatial.round(12), -size))
    return Instances(
        shape=shape,
        spatial=read_only(spatial[order]),
        fractional=read_only(size[order] / len(members.counts)),
        area=read_only(area[order]),
        area_std=read_only(np.sqrt(mean((areas - mean(areas)[owner]) ** 2))[order]),
        centroid=read_only(centroid[order]),
        counts=read_only(members.counts),
        _shapes={which: rows[order] for which, rows in shapes.items()},
        _origin=origin,
    )


def require_passes(n: int) -> None:
    if n < 2:
        raise InputError(
            f"Certainty comes from comparing at least 2 passes, but got {n}. "
            "Segment the image again with dropout, or with other members of an ensemble."
        )
