"""Trace all the images of a run that have one pixel size at one scale, so that their fibrils can be compared."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from sunpy.map import GenericMap

from sunkit_fibril._utils.warnings import collecting
from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.fibrils.preprocess import FRAMES_FOR_SCALE
from sunkit_fibril.fibrils.working_image import SCALE_TOLERANCE
from sunkit_fibril.io.results import peek_header
from sunkit_fibril.spectra.subsample import spread_indices

#: Pairs of a pixel size and a ``min_width``, both in arcsec.
Widths = list[tuple[float, float]]


def share_scale(
    plan: Mapping[Path, Path], read: Callable, trace: partial, measure: Callable[..., u.Quantity], overwrite: bool
) -> partial:
    """Return ``trace`` with the widths of the run's stored results, or else those that ``measure`` finds."""
    if len(plan) < 2 or trace.keywords["min_width"] is not None:
        return trace
    done = [] if overwrite else list(filter(os.path.exists, plan.values()))
    stored: Widths = []
    for index in spread_indices(len(done), min(len(done), FRAMES_FOR_SCALE)) if done else ():
        # A bad file is passed over here. Its faults are reported when its own turn comes.
        with suppress(Exception):
            cards = peek_header(done[index])
            if cards["WIDTHSRC"] != "argument":
                stored.append(
                    (SkyGrid.from_header(cards, (cards["NAXIS2"], cards["NAXIS1"])).pixel_size, cards["MINWIDTH"])
                )
    measured: Widths = []
    # The first files are used, so that adding later ones to a run changes nothing.
    finished = set(done) if stored else set()
    for source in [source for source in plan if plan[source] not in finished][:FRAMES_FOR_SCALE]:
        with suppress(Exception), collecting():
            if not _alike(stored, size := _pixel_size(observation := read(source))):
                measured.append((size, measure(observation, trace.keywords).to_value(u.arcsec)))
    return partial(_trace_at_scale, trace.func, stored + measured, **trace.keywords)


def _trace_at_scale(trace: Callable, widths: Widths, observation: Any, **options: Any) -> Any:
    if not (alike := _alike(widths, _pixel_size(observation))):
        return trace(observation, **options)
    tracing = trace(observation, **options | {"min_width": np.median(alike) * u.arcsec})
    for smap in vars(tracing).values():
        if isinstance(smap, GenericMap):
            smap.meta["widthsrc"] = "run"
    return tracing


def _alike(widths: Widths, pixel_size: float) -> list[float]:
    return [width for size, width in widths if abs(np.log(size / pixel_size)) < np.log(SCALE_TOLERANCE)]


def _pixel_size(observation: Any) -> float:
    grid = SkyGrid.from_map(observation) if isinstance(observation, GenericMap) else unpack_cube(observation).grid
    return grid.pixel_size
