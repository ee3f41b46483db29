"""The width and contrast of each fibril, from the image's mean profile across it."""

from functools import partial

import numpy as np
from astropy.stats import gaussian_sigma_to_fwhm
from numpy.typing import NDArray

from sunkit_fibril._utils.bilinear import bilinear
from sunkit_fibril._utils.curves import Curves, Indices, owners_and_ranks, starts_of
from sunkit_fibril._utils.kernels import kernel, kernel_part
from sunkit_fibril._utils.threads import thread_map
from sunkit_fibril._world.grid import Floats, SkyGrid
from sunkit_fibril.fibrils.curves.resampling import resample
from sunkit_fibril.fibrils.curves.sampling import sample_across

# The profile has this many samples on each side, half a working pixel apart or, across a broad fibril, further.
_SAMPLES, _SAMPLES_A_WIDTH = 48, 10
# The length of the stretches that give the values along a fibril, in those samples.
_STRETCH = 20
# A measured width is believed if its logarithm is within these of the network's. Neighbours mostly make it too small.
_NARROWER, _BROADER = 0.15, 0.3
# The background is read no further out than this many widths, where a Gaussian is down to 0.2%.
_REACH = 1.5
# Nor is it read within this share of the expected width, or the threads of a bundle would pass for its shoulders.
_NEAREST = 0.6
# In working pixels: the range that the default method traces.
_TRIED_WIDTHS = np.geomspace(2.5, 100, 44)


def measure_widths(
    curves: Curves, image: NDArray[np.floating], grid: SkyGrid, working_pixel: float, *, bright: bool
) -> Curves:
    """
    Add the FWHM in arcsec and the depth over the background, as the fields and properties ``width`` and ``contrast``.

    ``image`` is NaN where unknown. If the curves have a ``width`` already, that is the expected one. It sets the span
    of the profile, and stands in for a measurement that neighbouring fibrils have spoiled.
    """
    measure = partial(_with_widths, image=image, grid=grid, working_pixel=working_pixel, bright=bright)
    return Curves.concatenate(thread_map(measure, curves.batches()))


def likeliest_widths(curves: Curves, image: NDArray, grid: SkyGrid, working_pixel: float, *, bright: bool) -> Floats:
    """Return the FWHM in arcsec at which each curve is most plainly a fibril, or NaN if it is none at any."""
    widths, normals = working_pixel * _TRIED_WIDTHS, [1, 1j] @ grid.pixel_steps(1j * curves["tangent"])
    profiles = sample_across(image, curves.points, normals, np.r_[0, -0.75 * widths, 0.75 * widths])
    rises = (profiles[:, 1:] - profiles[:, :1]) * (-1 if bright else 1)
    totals, counts = (
        np.add.reduceat(each, curves.starts[:-1]) for each in (np.nan_to_num(rises), 1 * ~np.isnan(rises))
    )
    flanks = (totals / np.where(counts > curves.sizes[:, None] / 3, counts, np.nan)).reshape(len(curves), 2, -1)
    # With this power, the strength of a Gaussian fibril peaks at its own width.
    strength = np.nan_to_num(flanks.mean(axis=1) / widths**0.83) * (flanks > 0).all(axis=1)
    return np.where(strength.max(axis=1) > 0, widths[strength.argmax(axis=1)], np.nan)


def _with_widths(curves: Curves, image: NDArray, grid: SkyGrid, working_pixel: float, bright: bool) -> Curves:
    expected = curves.fields.get("width")
    usual = np.full(len(curves), working_pixel) if expected is None else curves.mean(expected)
    step = np.maximum(working_pixel / 2, usual / _SAMPLES_A_WIDTH)
    nearest = np.maximum(np.round(_NEAREST * usual / step), 3).astype(np.intp)
    curves = curves.with_fields(step=step[curves.owners])
    # Each fibril is cut into stretches about as long as its profile is wide, and each is measured likewise.
    counts = np.maximum(curves.sizes * working_pixel / (_STRETCH * curves.mean(curves["step"])), 1).astype(np.intp)
    owners, ranks = owners_and_ranks(counts)
    cuts = np.append(curves.starts[owners] + ranks * curves.sizes[owners] // counts[owners], len(curves.points))
    stretches = Curves(curves.points, cuts, curves.fields)
    sums, normal = np.zeros((2, len(stretches), 2 * _SAMPLES + 1)), 1j * curves["tangent"] * curves["step"]
    _add_cuts(image, curves.xy, grid.pixel_steps(normal).T.copy(), stretches.owners, *sums)
    widths, contrasts = _measure(stretches, sums, nearest[owners], grid, bright)
    width, contrast = _measure(curves, np.add.reduceat(sums, starts_of(counts)[:-1], axis=1), nearest, grid, bright)

    def at_points(values: Floats) -> Floats:
        return resample(Curves(values.astype(complex), starts_of(counts)), sizes=curves.sizes).points.real

    if expected is None:
        point_width = at_points(np.where(np.isnan(widths), width[owners], widths))
    else:
        believed = (width > usual * np.exp(-_NARROWER)) & (width < usual * np.exp(_BROADER))
        width = np.where(believed, width, usual)
        point_width = expected * (width / usual)[curves.owners]
        # The network understates how much a fibril broadens, and one stretch is noisy, so the two meet halfway.
        excess = np.log(widths / stretches.mean(point_width))
        point_width *= np.exp(at_points(np.where(believed[owners] & (np.abs(excess) < _BROADER), excess, 0)) / 2)
    # A stretch without a dip is a gap, in a fibril that has a contrast elsewhere.
    point_contrast = at_points(np.where(np.isnan(contrasts), 0 * contrast[owners], contrasts))
    curves = curves.with_fields(width=point_width, contrast=point_contrast)
    return curves.with_properties(width=width, contrast=contrast)


def _measure(curves: Curves, sums: Floats, nearest: Indices, grid: SkyGrid, bright: bool) -> tuple[Floats, Floats]:
    """Return the width and contrast of each curve's mean profile, with shoulders ``nearest`` samples out or more."""
    (totals, counts), sign = sums, -1.0 if bright else 1.0
    means = np.where(counts > counts[:, _SAMPLES, None] / 3, totals, np.nan) / np.maximum(counts, 1)
    # The rises from the centre are averaged, so that gaps do not leave steps.
    profiles = means + means[:, _SAMPLES, None] * (np.arange(2 * _SAMPLES + 1) != _SAMPLES)
    width, depth, background = (measured := np.full((len(curves), 3), np.nan)).T
    _measure_dips(sign * profiles, nearest, np.empty(profiles.shape[1]), measured)
    width *= curves.mean(curves["step"])
    # Linear interpolation blurs with a variance of 1/6 pixel squared along each axis.
    along_axes = grid.pixel_matrix.T @ [-curves["tangent"].imag, curves["tangent"].real]
    blur = curves.mean((along_axes**2).sum(axis=0)) / 6 * gaussian_sigma_to_fwhm**2
    sharp = np.sqrt(np.maximum(width**2 - blur, width**2 / 2))
    return sharp, depth * width / sharp / np.where(sign * background > 0, sign * background, np.nan)


@kernel
def _add_cuts(
    image: NDArray[np.floating], xy: Floats, steps: Floats, owners: NDArray[np.intp], totals: Floats, counts: Floats
) -> None:
    """Add the cut through each point to the row of its curve: its centre, and elsewhere the rise from that."""
    for point in range(len(xy)):
        centre = 0.0
        for turn in range(2 * _SAMPLES + 1):
            offset = turn if turn <= _SAMPLES else _SAMPLES - turn
            x, y = xy[point, 0] + offset * steps[point, 0], xy[point, 1] + offset * steps[point, 1]
            value = bilinear(image, x, y, 0.0)
            if not np.isnan(value - centre):
                totals[owners[point], _SAMPLES + offset] += value - centre
                counts[owners[point], _SAMPLES + offset] += 1
            if turn == 0:
                centre = value


@kernel
def _measure_dips(profiles: Floats, nearest: Indices, below: Floats, result: Floats) -> None:
    """Fill in the FWHM in samples, the depth and the background of the dip in the middle of each profile."""
    for path in range(len(profiles)):
        profile, reach = profiles[path], 8
        # The width sets where the shoulders are sought, and they set the width; a few rounds settle both.
        for _ in range(6):
            left, right = _shoulder(profile, -1, nearest[path], reach), _shoulder(profile, 1, nearest[path], reach)
            slope = (profile[right] - profile[left]) / (right - left)
            for index in range(right - left + 1):
                below[index] = profile[left] + slope * index - profile[left + index]
            deepest = _SAMPLES - left
            for index in range(_SAMPLES - left - 2, _SAMPLES - left + 3):
                deepest = index if below[index] > below[deepest] else deepest
            if not below[deepest] > 0:
                break
            width = _half_width(below, deepest, -1) + _half_width(below, deepest, 1)
            result[path, 0], result[path, 1] = width, below[deepest]
            result[path, 2] = profile[left] + slope * deepest
            if np.isnan(width):
                break
            reach = min(max(round(_REACH * width), 4), _SAMPLES)


@kernel_part
def _shoulder(profile: Floats, side: int, nearest: int, reach: int) -> int:
    """Return the highest sample on one side, short of the next dip."""
    highest = _SAMPLES + nearest * side
    for sample in range(highest, _SAMPLES + side * (reach + 1), side):
        if profile[sample] > profile[highest]:
            highest = sample
        elif not profile[highest] - profile[sample] <= 0.15 * (profile[highest] - profile[_SAMPLES]):
            break
    return highest


@kernel_part
def _half_width(below: Floats, deepest: int, side: int) -> float:
    half, sample = below[deepest] / 2, deepest
    while below[sample + side] > half:
        sample += side
    return abs(sample - deepest) + (below[sample] - half) / (below[sample] - below[sample + side])
