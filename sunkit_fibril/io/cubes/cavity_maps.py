"""The wavelength errors of a Fabry-Perot, as the SST's pipeline stores them beside a cube."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from ndcube import NDMeta

from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.cube.wcs import SHIFT_KEY, SHIFT_NUMBER_KEY
from sunkit_fibril._world.headers.cards import Cards, text
from sunkit_fibril.io.cubes.arrays import read_array
from sunkit_fibril.io.fits_files import image_shape

EXTENSION = "WCSDVARR"
# The array axes of an image cube, after the scan.
_IMAGE_CUBE_ORDER = {"STOK": 1, "WAVE": 2, "AWAV": 2, "HPLT": 3, "HPLN": 4}


def are_expected(cards: Cards) -> bool:
    """Tell whether the header names cavity maps. It goes on doing so after the pipeline has corrected the data."""
    steps = text(cards, *(key for key in cards if key.startswith(("PRSTEP", "PRPROC"))))
    named = "LOOKUP" in text(cards, *(key for key in cards if key.startswith("CWDIS")))
    return named and not re.search("SPECTRAL-DISTORTION-CORRECTION|CMAPCORR", steps)


def with_cavity_maps(meta: Cards, cards: Cards, hdus: fits.HDUList, index: int, file: Path, spectral: int) -> Any:
    """Add the errors, which reach a few km/s, in a form that is sliced with the cube. CHROMIS has a map a prefilter."""
    numbers = range(cards["NAXIS"], 0, -1)
    shape, unit = tuple(cards[f"NAXIS{number}"] for number in numbers), u.Unit(cards[f"CUNIT{spectral}"])
    # The transposed (_sp) copy of a cube keeps the maps in the order of the image cube.
    ranks = [_IMAGE_CUBE_ORDER.get(text(cards, f"CTYPE{number}")[:4], 0) for number in numbers]
    order = np.argsort(np.argsort(ranks, kind="stable"))
    tables = {each.ver: number for number, each in enumerate(hdus) if each.name == EXTENSION}
    claims = _tunings(hdus[index].header, shape[-spectral])
    stored = {version: image_shape(hdus[number]) for version, number in tables.items()}
    stored = {version: (1,) * (len(shape) - len(own)) + own for version, own in stored.items()}
    lengths = {version: tuple(np.take(own, order)) for version, own in stored.items() if len(own) == len(shape)}
    if not claims and len(tables) == 1:
        claims = {version: np.ones(shape[-spectral], bool) for version in tables}
    usable = all(_fits_the_cube(lengths.get(version, ()), shape, spectral, order) for version in claims)
    if not claims or not usable or sum(claims.values(), np.zeros(1)).max() > 1:
        warn(f"The cavity errors of {file} are missing, or are not one map a scan, so velocities include them.")
        return meta

    maps, axes = {}, {}
    for version in claims:
        key = SHIFT_KEY if len(claims) == 1 and claims[version].all() else f"{SHIFT_KEY}_{version}"
        axes[key] = tuple(axis for axis, length in enumerate(lengths[version]) if length > 1)
        leading = len(hdus[tables[version]].shape) - 2
        shifts = read_array(file, hdus, tables[version], leading, list(range(leading)))
        shifts = shifts.reshape(stored[version]).transpose(order.tolist())
        maps[key] = shifts.reshape([lengths[version][axis] for axis in axes[key]]) * unit.to(u.AA)
    if SHIFT_KEY not in maps:
        maps[SHIFT_NUMBER_KEY] = sum(version * claimed for version, claimed in claims.items())
        axes[SHIFT_NUMBER_KEY] = (len(shape) - spectral,)
    return NDMeta(meta | maps, axes=axes, data_shape=np.array(shape))


def _fits_the_cube(lengths: tuple[int, ...], shape: tuple[int, ...], spectral: int, order: np.ndarray) -> bool:
    return (
        len(lengths) == len(shape)
        and all(lengths[axis] == shape[axis] for axis in np.argsort(order)[-2:])
        and lengths[-spectral] == 1
        and all(length in (1, full) for length, full in zip(lengths, shape, strict=True))
    )


def _tunings(header: fits.Header, count: int) -> dict[int, np.ndarray]:
    """Return the tunings that each version of the extension corrects, from the repeated DW3 cards."""
    records: dict[int, dict[str, float]] = {}
    record: dict[str, float] = {}
    for card in header.cards:
        # The pipeline has written both record-valued cards, as DW3.SCALE.3, and HIERARCH ones, as DW3 SCALE3.
        field = re.fullmatch(r"DW3(EXTVER|OFFSET|SCALE)3?", re.sub("[. ]", "", card.keyword))
        with suppress(ValueError, fits.VerifyError):
            if field and field[1] == "EXTVER":
                record = records.setdefault(int(card.value), {})
            elif field:
                record[field[1]] = float(card.value)
    return {
        version: np.round((np.arange(count) + record["OFFSET"]) * record["SCALE"]) == 1
        if len(record) == 2
        else np.ones(count, bool)
        for version, record in records.items()
    }
