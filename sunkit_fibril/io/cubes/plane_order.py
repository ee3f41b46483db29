"""Find out whether the files of a scan have been paired with the wrong wavelengths."""

import re
from itertools import combinations, zip_longest
from pathlib import Path

import numpy as np

from sunkit_fibril._world.headers.cards import Cards, number

_WAVELENGTH_KEY = re.compile(r"WAVE(LNTH|LEN|LENGTH|_LEN|OFF|OFFS|OFFSET)?|LAMBDA|LINEWAV")
# Offsets to the blue and to the red, as in hab040 and har040, m600 and p600, or ha_-0.6 and ha_0.6.
_SIGNED_NUMBER = re.compile(r"(?:(-|(?:b|blue|m|minus)_?)|([+_ ]|(?:r|red|p|plus)_?))?(\d+(?:\.\d+)?)")
_PIXELS_EXAMINED = 4000
# A wiggle in the mean profile counts if it is this share of the line's depth, and well above the noise of the mean.
_WIGGLE = 0.05


def contradicts(headers: dict[Path, Cards], wavelengths: np.ndarray) -> bool:
    """Tell whether the names or the headers of files that are paired with rising ``wavelengths`` say otherwise."""
    keys = [key for key in next(iter(headers.values())) if _WAVELENGTH_KEY.fullmatch(key)]
    lists = [np.array([number(header, key) for header in headers.values()]) for key in keys]
    for found in zip_longest(*(_SIGNED_NUMBER.findall(f"_{file.stem.lower()}") for file in headers)):
        values = np.array([float(digits) * (-1 if minus else 1) for minus, _, digits in filter(None, found)])
        # A number may also count frames or give the time, unless it is the wavelength or comes with both signs.
        are_offsets = values.min() < 0 and any(plus for _, plus, _ in filter(None, found))
        ratios = np.abs(values)[:, None] / np.median(wavelengths) / [0.1, 1, 10, 100, 1000]
        if are_offsets or (np.abs(ratios - 1) < 1e-3).all(axis=0).any():
            lists.append(values if are_offsets else np.abs(values))
    return any(len(set(values)) == len(values) and (np.diff(values) < 0).any() for values in lists)


def is_out_of_order(planes: np.ndarray) -> bool:
    """Tell whether planes in order of wavelength would make a better scan if a run of them were reversed."""
    sample = planes.reshape(len(planes), -1)
    sample = sample[:, :: sample.shape[1] // _PIXELS_EXAMINED | 1].astype(float)
    sample = sample[:, np.isfinite(sample).all(axis=0)]
    if sample.shape[1] < 2:
        return False
    means = sample.mean(axis=1)
    with np.errstate(all="ignore"):
        # Neighbouring wavelengths show much the same scene, however each image has been scaled.
        unlike = np.sqrt(np.nan_to_num(1 - np.corrcoef(sample)).clip(0))
    least = max(_WIGGLE * np.ptp(means), 5 * sample.std(axis=1).mean() / np.sqrt(sample.shape[1]))
    if (turns := turning_points(means, least)) < 2:
        return False
    core, link = np.abs(means - np.median(means[[0, -1]])).argmax(), unlike.diagonal(1).mean()
    unlike = np.pad(unlike, 1)
    for start, stop in combinations(range(len(planes) + 1), 2):
        # Reversing a run changes only the links at its two ends.
        gain = unlike[start, start + 1] + unlike[stop, stop + 1] - unlike[start, stop] - unlike[start + 1, stop + 1]
        # A reversed core has three turning points, and blends add a few more.
        if gain > -0.02 * link - 1e-3 and not (turns == 3 and start <= core < stop):
            fewer = turning_points(np.r_[means[:start], means[start:stop][::-1], means[stop:]], least)
            if fewer < 2 or (fewer < turns > max(3, len(planes) // 3) and gain > link / 2):
                return True
    return False


def turning_points(profile: np.ndarray, least: float) -> int:
    """Count the times that a profile turns back by more than ``least``."""
    count, direction, extreme = 0, 0, profile[0]
    for value in profile[1:].tolist():
        if (value - extreme) * direction > 0:
            extreme = value
        elif abs(value - extreme) > least:
            count, direction, extreme = count + (direction != 0), 1 if value > extreme else -1, value
    return count
