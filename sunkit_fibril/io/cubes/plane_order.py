"""Find out whether the files of a scan have been paired with the wrong wavelengths."""

from itertools import combinations

import numpy as np

_PIXELS_EXAMINED = 4000
# A wiggle in the mean profile counts if it is this share of the line's depth, and well above the noise of the mean.
_WIGGLE = 0.05


def is_out_of_order(planes: np.ndarray, leading: int) -> bool:
    """
    Tell whether planes in order of wavelength would make a better scan if a run of them were reversed.

    The first ``leading`` have names of one pattern, such as hab040 and hab080, whose numbers may count from the core.
    """
    sample = planes.reshape(len(planes), -1)
    sample = sample[:, :: sample.shape[1] // _PIXELS_EXAMINED | 1].astype(float)
    sample = sample[:, np.isfinite(sample).all(axis=0)]
    if sample.shape[1] < 2:
        return False
    means = sample.mean(axis=1)
    with np.errstate(all="ignore"):
        # Neighbouring wavelengths show much the same scene, however each image has been scaled.
        unlike = np.sqrt(np.nan_to_num(1 - np.corrcoef(sample)).clip(0))
    if 1 < leading < len(planes) and unlike[0, leading] < 0.9 * unlike[leading - 1, leading] - 1e-3:
        return True
    least = max(_WIGGLE * np.ptp(means), 5 * sample.std(axis=1).mean() / np.sqrt(sample.shape[1]))
    if (turns := _turning_points(means, least)) < 2:
        return False
    core, link = np.abs(means - np.median(means[[0, -1]])).argmax(), unlike.diagonal(1).mean()
    unlike = np.pad(unlike, 1)
    for start, stop in combinations(range(len(planes) + 1), 2):
        # Reversing a run changes only the links at its two ends.
        gain = unlike[start, start + 1] + unlike[stop, stop + 1] - unlike[start, stop] - unlike[start + 1, stop + 1]
        # A reversed core has three turning points, and blends add a few more.
        if gain > -0.02 * link - 1e-3 and not (turns == 3 and start <= core < stop):
            fewer = _turning_points(np.r_[means[:start], means[start:stop][::-1], means[stop:]], least)
            if fewer < 2 or (fewer < turns > max(3, len(planes) // 3) and gain > link / 2):
                return True
    return False


def _turning_points(profile: np.ndarray, least: float) -> int:
    count, direction, extreme = 0, 0, profile[0]
    for value in profile[1:].tolist():
        if (value - extreme) * direction > 0:
            extreme = value
        elif abs(value - extreme) > least:
            count, direction, extreme = count + (direction != 0), 1 if value > extreme else -1, value
    return count
