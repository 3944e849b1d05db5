"""Judge and score a prediction, and assemble its report."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from errorbar._arrays import common_index
from errorbar._errors import InputError
from errorbar._files import HTML_REPORT, StrPath, require_writable
from errorbar._keywords import explains_keywords
from errorbar.metrics import Scores, Verdict, by_class, evaluate, verdict
from errorbar.metrics.pixels.images import Predictions, is_pixels, read_images, refuse_ignore
from errorbar.metrics.pixels.verdict import judge_images, new_tally
from errorbar.metrics.sample import require_prediction
from errorbar.metrics.verdicts import refuse_features, split_targets
from errorbar.reports.page import target_part, write_page


@explains_keywords()
def report(
    p: Predictions,
    y: ArrayLike | Iterable[ArrayLike],
    path: StrPath,
    *,
    level: float = 0.9,
    features: Any = None,
    groups: ArrayLike | None = None,
    units: ArrayLike | None = None,
    ignore: Any = None,
    images: Any = None,
    names: Iterable[object] | None = None,
    title: str | None = None,
) -> Verdict:
    """Write a verdict, scores and plots to one offline HTML file, and return the verdict.

    The other arguments are those of `verdict`.

    Args:
        images: The pixels of each example, with any bands first or last, to show the worst. With a
            prediction of pixels it may be a stream, which is read once in step with `p` and `y`.
        names: What to call each image, such as the name of its file.
    """
    require_writable(path, HTML_REPORT)
    shared: Any = {"groups": groups, "units": units, "images": images, "names": names}
    if is_pixels(p):
        refuse_features(features)
        return review_pixels(p, y, path, level=level, title=title, ignore=ignore, **shared)[0]
    require_prediction(p, "report")
    refuse_ignore(ignore)
    return review_rows(p, y, path, level=level, title=title, features=features, **shared)[0]


def review_pixels(
    p: Predictions,
    y: Any,
    path: StrPath | None,
    *,
    level: float,
    title: str | None,
    ignore: Any = None,
    **alongside: Any,
) -> tuple[Verdict, Scores]:
    """Judge, score and perhaps write a report, in one pass. `alongside` is for `read_images`."""
    tally, gallery = new_tally(level), None
    if path is not None:
        from errorbar.reports.cases import Gallery

        gallery = Gallery(level)
    for image in read_images(p, y, ignore, **alongside):
        totals = tally.add(image)
        if gallery:
            gallery.add(image, totals)
    found, scores = judge_images(tally), tally.scores()
    if path is not None and gallery and tally.kind:
        from errorbar.reports.figures import pooled_pictures

        pictures = pooled_pictures(tally.pool(), level)
        classes = by_class.of_pixels(tally.pool())
        part = target_part("", scores, dict(scores.groups), pictures, gallery.pictures(), classes)
        words = {"guarantee": tally.kind.guarantee, "by_unit": "units" in tally.kind.labels}
        write_page(path, found, scores, [part], title=title or "Predictions", **words)
    return found, scores


def review_rows(
    p: Any,
    y: Any,
    path: StrPath | None,
    *,
    level: float,
    title: str | None,
    features: Any,
    groups: Any,
    units: Any,
    images: Any = None,
    names: Any = None,
) -> tuple[Verdict, Scores]:
    """Judge, score and perhaps write a report."""
    if images is None and names is not None:
        raise InputError("names are for the images that the report shows. Give images too.")
    common_index(p._index, y=y, images=images, names=names)
    units = getattr(p, "_units", None) if units is None else units
    found = verdict(p, y, level=level, features=features, groups=groups, units=units)
    scores = evaluate(p, y, level=level, groups=groups, units=units)
    if path is None:
        return found, scores

    from errorbar.reports.cases import check_entries, worst_examples
    from errorbar.reports.figures import pictures

    check_entries(len(p), images=images, names=names)
    parts = [
        target_part(
            name,
            _of_target(scores, index),
            {label: _of_target(group, index) for label, group in scores.groups.items()},
            pictures(part, truth, level, groups, units),
            () if images is None else worst_examples(part, truth, level, images, names),
            by_class.of_rows(part, truth, level, units),
        )
        for index, (name, (part, truth)) in enumerate(split_targets(p, y).items())
    ]
    title = title or ", ".join(p.names or ()) or "Predictions"
    write_page(
        path, found, scores, parts, title=title, guarantee=p.guarantee, by_unit=units is not None
    )
    return found, scores


def _of_target(scores: Scores, index: int) -> Scores:
    return list(scores.targets.values())[index] if scores.targets else scores
