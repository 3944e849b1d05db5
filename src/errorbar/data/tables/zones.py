"""Time zones. A model reads the local clock, since that is what daily life follows."""

import re
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from errorbar._arrays import Floats
from errorbar._errors import InputError

NO_ZONE, WHOLE_DAYS = "none", "whole days"


def clock_and_offsets(moments: "pd.Series[Any] | pd.DatetimeIndex") -> tuple[Floats, Floats]:
    """Return days since 1970 by the local clock, and minutes ahead of UTC or else NaN."""
    index = pd.DatetimeIndex(moments).as_unit("us")
    local = index.tz_localize(None).to_numpy()
    utc = np.datetime64("NaT", "us") if index.tz is None else index.tz_convert(None).to_numpy()
    days = (local - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return days, (local - utc) / np.timedelta64(1, "m")


def zone_of(days: Floats, offsets: Floats, dtype: Any) -> str:
    """Describe training dates: by a name such as "Europe/Paris", or else by their offsets."""
    if not (np.nan_to_num(days) % 1).any():
        return WHOLE_DAYS
    zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
    if re.fullmatch(r"\w+(/[-+\w]+)+", str(zone)):
        return str(zone)
    return " ".join(map(_spelt, np.unique(offsets[~np.isnan(offsets)]))) or NO_ZONE


def misfits(days: Floats, offsets: Floats, zone: str | None) -> tuple[Any, str]:
    """Mark the dates whose clock in `zone` is unknown, and say what they need."""
    zoned = ~np.isnan(offsets)
    if zone in (None, WHOLE_DAYS):
        return np.zeros_like(zoned), ""
    if zone == NO_ZONE:
        return zoned, "times with no time zone, as in training"
    if " " in zone and "+00:00" not in zone and (offsets == 0).any():
        return offsets == 0, f"local times with their offsets, as in training ({zone})"
    return ~zoned & ~np.isnan(days), f"times with a time zone, as most have ({zone})"


def local_clock(days: Floats, offsets: Floats, zone: str | None) -> Floats:
    """Move dates to the clock of `zone`. Several offsets name no zone, so each keeps its own."""
    if zone is not None and (zone == NO_ZONE or " " in zone):
        return days
    if zone is None or "/" not in zone:
        hours, minutes = (zone or "+00:00").split(":")
        ahead = 60 * int(hours) + int(hours[0] + minutes)
        return _shifted(days, np.nan_to_num(ahead - offsets))
    try:
        rules = ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise InputError(f"The time zone {zone!r} is unknown here. Install tzdata.") from None
    seconds = np.round(days * 86_400 - offsets * 60).astype("timedelta64[s]")
    utc = pd.DatetimeIndex(np.datetime64(0, "s") + seconds, tz="UTC")
    return _shifted(days, clock_and_offsets(utc.tz_convert(rules))[1] - offsets)


def _shifted(days: Floats, minutes: Floats) -> Floats:
    """Add in microseconds, so that one moment gives one number however it was written."""
    return np.where(minutes == 0, days, (np.round(days * 86_400e6) + minutes * 60e6) / 86_400e6)


def _spelt(minutes: float) -> str:
    return "{}{:02}:{:02}".format("-" if minutes < 0 else "+", *divmod(abs(round(minutes)), 60))
