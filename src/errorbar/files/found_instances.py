"""Write what a model of instances predicts."""

from collections import Counter
from pathlib import Path
from typing import Any

from errorbar._errors import InputError, option
from errorbar._progress import progress_bar
from errorbar.data.image_files.folders import names_of
from errorbar.data.image_files.place import place_of
from errorbar.data.images.opening import paths_of
from errorbar.data.tables import Columns
from errorbar.files.instance_outputs import InstanceFolder
from errorbar.files.summary import Summary, warn_of_flags
from errorbar.model.predicting.image_results import pictures_of
from errorbar.model.predicting.instances import certainty_of, instances_in
from errorbar.model.predictor import Predictor


def write_found(
    predictor: Predictor, data: Any, out: Any, draws: bool, columns: Columns
) -> Summary:
    """One image is in memory at a time."""
    if not isinstance(out, str | Path) or (
        Path(out).suffix[1:2].isalpha() and not Path(out).is_dir()
    ):
        example = option("out", "found/")
        raise InputError(f"This model finds instances. Name a folder for them, as in {example}.")
    inputs: Any = predictor.record.inputs
    paths = paths_of(source := predictor.open(data, None, columns), inputs.column)
    folder = InstanceFolder(out, certainty_of(predictor) or "hybrid", data, *paths)
    names, flags = iter(names_of(paths)), Counter[str]()
    results = instances_in(predictor, pictures_of(predictor, source, labelled=False))
    with progress_bar("Predicting", None) as report:
        for done, (picture, candidates, found) in enumerate(results):
            passes = candidates.label_images() if draws else None
            name = next(names, None) or f"{done:06}"
            place = place_of(paths[done]) if paths else None
            folder.add(name, found, picture.pixels, place, picture.missing, passes=passes)
            flags[found.flag] += 1
            report(done + 1)
    summary = folder.finish()
    flagged = warn_of_flags(flags, "image", "counts.csv")
    return Summary([str(summary)], summary.to_dict() | {"flagged": flagged})
