"""The keys of a study file. Those typed `Any` have readers of their own."""

from typing import Annotated, Any, Literal, final

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from errorbar._settings import Settings
from errorbar.data.images.settings import Images
from errorbar.data.tables import Columns
from errorbar.data.target_range import Bounds
from errorbar.jobs.engines.base import Resources
from errorbar.jobs.engines.options import RayOptions, SlurmOptions
from errorbar.jobs.job import Options
from errorbar.jobs.lightning import LightningOptions
from errorbar.ood.reading.anatomy import Task as NetworkTask
from errorbar.training.settings import Training

Text = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Share = Annotated[float, Field(gt=0, lt=1)]
Seeds = PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)]
Task = Literal[
    "regression", "classification", "multilabel", "segmentation", "pixel_regression", "field"
]


@final
class RunSettings(Settings):
    """The keys of every study. None of them changes what a job is."""

    out: Text | None = None
    checkpoint_seconds: NonNegativeFloat = Options().checkpoint_seconds
    resources: Resources | None = None
    ray: RayOptions | None = None
    slurm: SlurmOptions | None = None


@final
class Grid(Settings):
    """The keys of a study of methods, named as the arguments of `compare`."""

    data: Any = None
    nets: Any = None
    methods: Any = None
    calibrators: Any = None
    head: Any = None
    training: Training | None = None
    calibrate: bool = True
    seeds: Seeds = 2
    folds: PositiveInt | None = None
    score: Text | None = None
    level: Share = 0.9
    utility: Any = None
    actions: list[Any] | None = None
    lightning: LightningOptions | None = None


@final
class Source(Settings):
    """One data set, from a path or from a factory."""

    path: Text | None = None
    factory: Text | None = None
    arguments: dict[str, Any] | None = Field(default=None, alias="with")
    target: Text | list[Text] | None = None
    masks: Text | None = None
    task: Task | None = None
    group: Text | None = None
    time: Text | None = None
    bounds: Bounds | dict[str, Bounds] | None = None
    columns: Columns | None = None
    images: Images | None = None
    test: Text | None = None
    test_masks: Text | None = None
    splits: Text | None = None


@final
class Ood(Settings):
    """The keys of an OOD study, named as the arguments of `ood.compare`."""

    data: Any = None
    nets: Any = None
    detectors: Any = None
    grid: bool | None = None
    false_alarm_rate: Share = 0.05
    seeds: Seeds = 1


@final
class OodSource(Settings):
    """Normal examples and outliers, from paths or from a factory."""

    train: Text | None = None
    test: Text | None = None
    outliers: Text | dict[str, Text] | None = None
    held_out: Share | Text | None = None
    target: Text | None = None
    column: Text | None = None
    columns: Columns | None = None
    factory: Text | None = None
    arguments: dict[str, Any] | None = Field(default=None, alias="with")


@final
class OodNet(Settings):
    """A trained network, and the settings of its `ood.Network`."""

    name: Text | None = None
    factory: Text | None = None
    arguments: dict[str, Any] | None = Field(default=None, alias="with")
    label: Text | None = None
    task: NetworkTask | None = None
    head_layer: int | Text | None = None
    pool: Literal["mean", "max", "first", "flatten"] | None = None
    channels: Literal["first", "last"] | None = None
    images: Images | None = None
    batch_size: PositiveInt | None = None
