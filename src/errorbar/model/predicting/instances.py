"""What a model of instances does with new images."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from errorbar._arrays import Array, read_only
from errorbar._errors import InputError
from errorbar.data.images.sets import Picture
from errorbar.data.images.settings import Images
from errorbar.data.images.tiles import TileGrid
from errorbar.data.source import Source
from errorbar.heads.star_convex import polygon_maps
from errorbar.inference.posterior import each
from errorbar.instances import Calibrator, Instances, Match, evaluate
from errorbar.instances.matching import match_known
from errorbar.instances.radial import Candidates
from errorbar.metrics import Scores
from errorbar.model.predicting.image_results import pictures_of
from errorbar.model.predictor import Predictor
from errorbar.nets.torch_state import running
from errorbar.training.pixels import at_rows

CERTAINTY = "certainty."
_MARGIN = 1 / 4  # So a centre sees all of an object that is up to half a tile wide.
_PIXELS_AT_ONCE = 2**15


def certainty_of(predictor: Predictor) -> Calibrator | None:
    saved = predictor.record.certainty
    return None if saved is None else Calibrator._unpack(saved, dict(predictor.learnt), CERTAINTY)


def candidates_in(predictor: Predictor, picture: Picture) -> Candidates:
    """Run every draw on every tile, and keep the pixels that some draw takes for a centre."""
    inputs: Any = predictor.record.inputs
    head: Any = predictor.members.head
    inputs.check(picture)
    exposure, tile, parts = inputs.exposure(picture.pixels), inputs.shape[1:], []
    height, width = picture.pixels.shape[:2]
    whole = TileGrid.of((height, width), tile, margin=_MARGIN)
    for grid in whole.split(max(_PIXELS_AT_ONCE // math.prod(tile), 1)):
        area = torch.from_numpy(inputs.standardise(grid.area(picture.pixels), exposure))
        x, own = grid.tiles(area.to(predictor.device)), grid.own(predictor.device)
        with running(predictor.device):
            draws = each(predictor.posterior, x, grid.corners)
            out = torch.cat([at_rows(part.values, own) for part in draws]).cpu()
        if not out.sum().isfinite():
            raise InputError(
                f"The network gave NaN or infinity for {picture.name}. "
                "Check that it is in the same units as the training images."
            )
        likely = (out[..., 0].amax(0).sigmoid() > head.prob_thresh).numpy()
        if picture.missing is not None:
            likely &= ~picture.missing[grid.outside].ravel()
        centres = np.mgrid[grid.outside].reshape(2, -1).T[likely]
        parts.append((centres, *(values.numpy() for values in polygon_maps(out[:, likely]))))
    places, probs, rays = zip(*parts, strict=True)
    maps = np.concatenate(places), np.concatenate(probs, 1), np.concatenate(rays, 1)
    return Candidates(*maps, (height, width), head.prob_thresh, head.nms_thresh, picture.missing)


def instances_in(
    predictor: Predictor, pictures: Iterable[Picture]
) -> Iterator[tuple[Picture, Candidates, Instances]]:
    """Yield each image with its instances, which know their probability and the image's flag."""
    inputs: Any = predictor.record.inputs
    certainty = certainty_of(predictor)
    for picture in pictures:
        found = (candidates := candidates_in(predictor, picture)).cluster()
        probability = certainty and read_only(certainty(found))
        blank = picture.missing is not None and picture.missing.all()
        flag = "the image has no data" if blank else inputs.flag(picture.pixels)
        found = replace(found, probability=probability, flag=flag)
        yield picture, candidates, found


def matches_in(
    predictor: Predictor, pictures: Iterable[Picture], ignore: tuple[float, ...] = ()
) -> list[Match]:
    targets: Any = predictor.record.targets
    reading, matches = targets.model_copy(update={"ignore": (*targets.ignore, *ignore)}), []
    for picture, _, found in instances_in(predictor, pictures):
        if picture.map is None:
            raise InputError(f"{picture.name} has no mask. Give one that numbers its objects.")
        truth: Array = reading.truth(picture.map, picture.name)[..., 0]
        matches.append(match_known(found, truth))
    return matches


def evaluate_instances(predictor: Predictor, source: Source, ignore: Any) -> Scores:
    pictures = pictures_of(predictor, source, labelled=True)
    matches = matches_in(predictor, pictures, Images(ignore=ignore).ignore or ())
    return evaluate(matches, score=certainty_of(predictor) or "hybrid")
