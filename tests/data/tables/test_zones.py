"""Times are read by the local clock of training, or refused where that is unknown."""

import numpy as np
import pandas as pd
import pytest

from errorbar import InputError
from errorbar.data.tables import Column, Schema

# Nine in the morning, before and after the clocks went forward.
NINE = pd.to_datetime(["2021-03-27 09:00", "2021-03-29 09:00"])
PARIS = NINE.tz_localize("Europe/Paris")
DAYS = [18713 + 9 / 24, 18715 + 9 / 24]


def typed(moments):
    return pd.DataFrame({"t": moments})


def text(moments):
    return "t\n" + "".join(f"{moment.isoformat()}\n" for moment in moments)


@pytest.mark.parametrize("form", [typed, text])
def test_the_hour_follows_daylight_saving(learn, later, form):
    schema, values = learn(form(PARIS))
    assert values["t"].tolist() == DAYS
    assert later(schema, text(PARIS[1:]))["t"].tolist() == DAYS[1:]


@pytest.mark.parametrize("form", [typed, text])
@pytest.mark.parametrize("zone", ["Europe/Paris", "UTC", "-03:30"])
def test_other_zones_are_converted_to_that_of_training(learn, later, form, zone):
    moments = NINE.tz_localize(zone)
    schema, _ = learn(typed(moments))
    elsewhere = [*moments.tz_convert("Asia/Tokyo"), pd.NaT]
    np.testing.assert_array_equal(later(schema, form(elsewhere))["t"], [*DAYS, np.nan])


@pytest.mark.parametrize(
    ("training", "new", "needs"),
    [
        (typed(NINE), typed(PARIS), "no time zone"),
        (text(NINE), text(PARIS), "no time zone"),
        (typed(PARIS), typed(NINE), "a time zone"),
        (text(PARIS), text(PARIS.tz_convert("UTC")), "local times"),
    ],
)
def test_an_unknown_clock_is_refused(learn, later, training, new, needs):
    with pytest.raises(InputError, match=f"needs .*{needs}"):
        later(learn(training)[0], new)


def test_one_column_cannot_mix_the_two(learn):
    with pytest.raises(InputError, match=r"a time zone.*line 4"):
        learn(text([*PARIS, NINE[0]]))


def test_a_model_of_format_1_still_reads_utc(later):
    schema = Schema(columns=(Column(name="t", kind="date"),))
    assert later(schema, typed(NINE))["t"].tolist() == DAYS
    for form in (typed, text):
        hours = 24 * (later(schema, form(PARIS))["t"] % 1)
        np.testing.assert_allclose(hours, [8, 7])
