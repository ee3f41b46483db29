"""sunpy's instrument classes read dates by themselves, and take the clock's time for one that they cannot read."""

import time
from contextlib import suppress

from astropy.time import Time
from sunpy.map import GenericMap
from sunpy.util import MetaDict
from sunpy.util.exceptions import SunpyMetadataWarning

from sunkit_fibril._utils.warnings import ignoring
from sunkit_fibril._world.headers import dates

# Two readings of one header may differ by this much, between time scales or between the start and the middle.
_SAME_SECONDS = 120


def with_true_date(smap: GenericMap) -> GenericMap | None:
    """Return the Map, with its date respelled if sunpy misreads it, or `None` if it has no date."""
    meta, theirs = MetaDict(smap.meta), None
    # A new Map, since one remembers the time of the clock that it once took.
    with suppress(ValueError), ignoring(SunpyMetadataWarning):
        date = type(smap)(smap.data, smap.meta).date.unix
        theirs = date if abs(date - time.time()) > _SAME_SECONDS else None
    dates.repair(meta)
    if "DATE-OBS" not in meta:
        return None if theirs is None else smap
    agree = theirs is not None and abs(theirs - Time(meta["DATE-OBS"]).unix) < _SAME_SECONDS
    return smap if agree else type(smap)(smap.data, meta)
