"""Score a model of instances on held-out images, and learn how often its instances are right."""

from dataclasses import replace
from typing import Any

import numpy as np

from errorbar import instances
from errorbar._errors import InputError
from errorbar.data.folds import Rows
from errorbar.model.fitting.problem import Posed
from errorbar.model.predicting.instances import CERTAINTY, matches_in
from errorbar.model.predictor import Predictor

_MOST_IMAGES = 200
_SCORES = ("precision", "recall", "auroc")  # The ECE of the images that calibrate would flatter.


def calibrate_instances(predictor: Predictor, posed: Posed, unseen: Rows | None) -> Predictor:
    """`unseen` has the tiles that no draw was trained on, if there are any."""
    survey: Any = posed.examples.x
    record, learnt, found = predictor.record, dict[str, Any](), dict[str, Any]()
    try:
        if unseen is None or posed.data.image_of_row is None:
            raise InputError("No whole image was held out from all of its networks.")
        images = np.random.default_rng(0).permutation(np.unique(posed.data.image_of_row[unseen]))
        matches = matches_in(predictor, (survey.store[i] for i in images[:_MOST_IMAGES].tolist()))
        scores = instances.evaluate(matches).to_dict()
        shown = {name: scores["scores"][name] for name in _SCORES if name in scores["scores"]}
        found["held_out"] = scores | {"scores": shown, "if_calibrated": {}}
        if posed.problem.calibrate:
            found["certainty"], learnt = instances.calibrate(matches)._pack(CERTAINTY)
    except InputError as error:
        caveat = f"Its instances have no calibrated probability. {error}"
        found["caveats"] = (*record.caveats, *[caveat] * posed.problem.calibrate)
    return replace(predictor, record=record.model_copy(update=found), learnt=learnt)
