"""Find how one image is shifted, turned and scaled against another. Positions are x + 1j * y, and gaps are NaN."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from sunkit_fibril._utils.arrays import bin_image, unbin_image
from sunkit_fibril._utils.kernels import kernel, kernel_part

Plane = NDArray[np.floating]
Points = NDArray[np.complexfloating]

# A fit reads about this many pixels, and its errors come from the scatter between this many blocks along each axis.
_FIT_PIXELS, _BLOCKS = 15_000, 6
# The shift between two frames is sought on images that are binned to about this many pixels along each axis.
_SEARCH_SIDE = 128
# Unrelated frames give peaks of up to about 6 standard deviations.
_SIGNIFICANT = 7
# The seeing is taken to move alike what lies within this many pixels.
_SEEING_PATCH = 12


class Motion(NamedTuple):
    """What lies at ``p`` from the middle of the reference lies at ``factor * p + shift`` from that of the image."""

    shift: complex = 0j
    factor: complex = 1 + 0j

    def __call__(self, offsets: Any) -> Any:
        """Return where ``offsets`` from the middle of the reference go."""
        return self.factor * offsets + self.shift

    def after(self, first: "Motion") -> "Motion":
        """Return the motion that ``first`` and then this one add up to."""
        return Motion(self(first.shift), self.factor * first.factor)


class Match(NamedTuple):
    """A fitted motion, with the standard errors of its shift along each axis, its angle and its scale."""

    motion: Motion
    errors: NDArray[np.float64]
    correlation: float


def middle_of(shape: tuple[int, ...]) -> complex:
    """Return the position of the middle of an image."""
    return complex(shape[1] - 1, shape[0] - 1) / 2


def offsets_of(shape: tuple[int, ...]) -> Points:
    """Return the position of every pixel from the middle."""
    return np.add.outer(1j * np.arange(shape[0]), np.arange(shape[1]) - middle_of(shape))


def warp(image: Plane, offsets: Points) -> NDArray[np.float32]:
    """Interpolate at ``offsets`` from the middle with Keys' cubic, which keeps a gap from spreading as splines do."""
    values = np.empty(offsets.size, np.float32)
    _interpolate(
        np.ascontiguousarray(image, np.float32), offsets.astype(complex).ravel(), middle_of(image.shape), values
    )
    return values.reshape(offsets.shape)


@kernel
def _interpolate(image: NDArray[np.float32], offsets: Points, middle: complex, values: NDArray[np.float32]) -> None:
    rows, columns = image.shape
    for index in range(len(offsets)):
        x, y = offsets[index].real + middle.real, offsets[index].imag + middle.imag
        if not (-0.5 <= x <= columns - 0.5 and -0.5 <= y <= rows - 0.5):
            values[index] = np.nan
            continue
        column, row, total = int(x + 1) - 1, int(y + 1) - 1, 0.0
        across, up = _cubic_weights(x - column), _cubic_weights(y - row)
        for j in range(4):
            line = image[min(max(row + j - 1, 0), rows - 1)]
            for i in range(4):
                weight = up[j] * across[i]
                if abs(weight) > 1e-7:
                    total += weight * line[min(max(column + i - 1, 0), columns - 1)]
        values[index] = total


@kernel_part
def _cubic_weights(t: float) -> tuple[float, float, float, float]:
    return -t * (1 - t) ** 2 / 2, 1 + t * t * (1.5 * t - 2.5), t * (0.5 + t * (2 - 1.5 * t)), t * t * (t - 1) / 2


def blur(image: Plane, sigma: float) -> Plane:
    """Return the Gaussian mean of the valid pixels, also in the gaps."""
    valid, factor = np.isfinite(image), max(min(int(sigma / 3), *image.shape), 1)
    if factor == 1 and valid.all():
        return ndimage.gaussian_filter(image, sigma, truncate=3)
    total, weight = (
        ndimage.gaussian_filter(bin_image(each, factor), sigma / factor, truncate=3)
        for each in (np.where(valid, image, 0), valid)
    )
    return unbin_image(total / np.maximum(weight, 1e-6), factor, image.shape)


def fine_structure(image: Plane) -> Plane:
    """Return the structure of a few pixels, with all parts of the image at a similar contrast."""
    detail = np.where(np.isfinite(image), blur(image, 0.8) - blur(image, 4), np.float32("nan"))
    size = blur(np.abs(detail), 16)
    return np.arcsinh(detail / (size + size.mean() / 2 + 1e-30))


def correlate(image: Plane, reference: Plane, factors: Iterable[complex]) -> tuple[float, Motion]:
    """Return the best correlation, in standard deviations, for any of the ``factors`` and any whole shift."""
    shape = [fft.next_fast_len(side, real=True) for side in np.add(image.shape, np.array(reference.shape) // 2)]
    image, offsets = np.nan_to_num(image), offsets_of(reference.shape)
    spectra, peaks = fft.rfft2([image, image**2], shape), []
    for factor in factors:
        turned = np.nan_to_num(reference if factor == 1 else warp(reference, offsets / factor))
        products, squares = fft.irfft2(spectra * fft.rfft2([turned, turned**2], shape).conj(), shape)
        # Dividing by the root of the summed squares keeps one strong feature from making a peak alone.
        scores = products / np.sqrt(np.abs(squares) + 0.1 * squares.max() + 1e-30)
        peak = np.unravel_index(scores.argmax(), scores.shape)
        y, x = (np.add(peak, half := np.array(reference.shape) // 2) % shape) - half
        shift = complex(x, y) + middle_of(reference.shape) - middle_of(image.shape)
        peaks.append((float(scores[peak] / (1.25 * np.abs(scores[::3, ::3]).mean() + 1e-30)), Motion(shift, factor)))
    return max(peaks, key=itemgetter(0))


def refine(image: Plane, reference: Plane, start: Motion, *, turn: bool = True, scale: bool = False) -> Match | None:
    """Return the `fit_motion` of two images, from a ``start`` that is right to a pixel or two."""
    stride = int(np.sqrt(np.isfinite(reference).sum() / _FIT_PIXELS)) + 1
    rows, columns = np.nonzero(np.isfinite(reference[1:-1:stride, 1:-1:stride]))
    points = 1 + 1j + stride * (columns + 1j * rows) - middle_of(reference.shape)
    fixed = _with_slope(reference, points, Motion())
    return fit_motion(fixed, partial(_with_slope, image, points), points, start, turn=turn, scale=scale)


def fit_motion(
    fixed: Plane, read: Callable[[Motion], Plane], points: Points, start: Motion, *, turn: bool, scale: bool = False
) -> Match | None:
    """
    Fit a motion by robust least squares, whatever the gain and offset; `None` if the images do not determine it.

    ``fixed`` has three rows: the reference at ``points``, and its slopes along x and y. ``read`` gives the same for
    the image, at the points to which a motion takes them.
    """
    motion, free, reach = start, np.array([True, True, turn, scale]), np.abs(points).max(initial=1)
    for _ in range(30):
        moved = read(motion)
        valid = np.isfinite(fixed + moved).all(axis=0)
        if np.count_nonzero(valid) < 100:
            return None
        ours, theirs = (each[:, valid] / (each[0, valid].std() + 1e-30) for each in (fixed, moved))
        misfit = ours[0] - theirs[0] - np.mean(ours[0] - theirs[0])
        weights = 1 / (1 + (misfit / (4 * np.median(np.abs(misfit)) + 1e-6)) ** 2)
        first, second = (_derivatives(each, points[valid] / reach)[free] for each in (ours, theirs))
        # Noise has slopes too, but not the same ones in both images. Some of them damp the steps.
        shared, pulls = first * weights @ second.T, (first + second) / 2 * weights * misfit
        curvature, step = (shared + shared.T) / 2, np.zeros(4)
        step[free] = np.linalg.lstsq(0.75 * curvature + 0.25 * first * weights @ first.T, pulls.sum(axis=1))[0]
        motion = motion.after(Motion(complex(*step[:2]), np.exp(complex(step[3], step[2]) / reach)))
        if np.abs(step).max() < 0.003:
            break
    if np.abs(step).max() > 0.1 or np.linalg.eigvalsh(curvature)[0] <= 0:
        return None
    x, y = points[valid].real, points[valid].imag
    sums, errors = [np.histogram2d(x, y, _BLOCKS, weights=each)[0].ravel() for each in pulls], np.zeros(4)
    errors[free] = np.linalg.norm(np.linalg.solve(curvature, sums), axis=1)
    return Match(motion, errors / [1, 1, reach, reach], float(1 - misfit.var() / 2))


def _with_slope(image: Plane, points: Points, motion: Motion) -> Plane:
    here, right, left, above, below = (warp(image, motion(points + step)) for step in (0, 0.5, -0.5, 0.5j, -0.5j))
    return np.array([here, right - left, above - below])


def _derivatives(samples: Plane, points: Points) -> Plane:
    """Return the change of an image with the shift along x and y, the angle and the scale."""
    x, y, (_, slope_x, slope_y) = points.real, points.imag, samples
    return np.array([slope_x, slope_y, x * slope_y - y * slope_x, x * slope_x + y * slope_y])


class Structure(NamedTuple):
    """An image made ready for `register`."""

    fine: Plane
    coarse: Plane
    binning: int

    @classmethod
    def of(cls, image: Plane) -> "Structure":
        """Return the fine structure of an image, on its own pixels and binned."""
        binning = min(int(np.sqrt(image.size) / _SEARCH_SIDE + 0.5), min(image.shape) // 32) or 1
        fine = fine_structure(image)
        return cls(fine, fine if binning == 1 else fine_structure(bin_image(image, binning)), binning)


def register(image: Structure, reference: Structure, *, turn: bool = True) -> Match | None:
    """Return the rigid motion between two frames of one shape, or `None` if they are not alike beyond chance."""
    score, motion = correlate(image.coarse, reference.coarse, [1])
    if turn and score < 2 * _SIGNIFICANT:
        score, motion = correlate(image.coarse, reference.coarse, np.exp(1j * np.radians(np.arange(-10, 11, 2))))
    match = refine(image.coarse, reference.coarse, motion, turn=turn) if score > _SIGNIFICANT else None
    if match is None or image.binning == 1:
        return match
    start = Motion(match.motion.shift * image.binning, match.motion.factor)
    return refine(image.fine, reference.fine, start, turn=turn)


def follow(images: Iterable[Plane], *, turn: bool = True) -> Iterator[Match | None]:
    """
    Yield the motion of each image against the first, with the errors of its last step; `None` where nothing matches.

    Each is matched to the last good one, which is most like it, or else to the one before it.
    """
    anchors: list[tuple[Structure, Motion]] = []
    for frame in map(Structure.of, images):
        found = None if anchors else Match(Motion(), np.zeros(4), 1.0)
        for anchor, motion in anchors:
            if step := register(frame, anchor, turn=turn):
                found = step._replace(motion=step.motion.after(motion))
                break
        anchors = [(frame, found.motion)] if found else [anchors[0], (frame, anchors[0][1])]
        yield found


def distortion(image: Plane, reference: Plane) -> Points:
    """Return the smooth, small displacement from each pixel of ``reference`` to the same feature in ``image``."""
    from skimage.registration import optical_flow_ilk

    pair = (np.nan_to_num(fine_structure(each)) for each in (reference, image))
    rows, columns = optical_flow_ilk(*pair, radius=_SEEING_PATCH, num_warp=3)
    trusted = np.isfinite(image + reference) & (np.hypot(rows, columns) < _SEEING_PATCH / 2)
    x, y = (blur(np.where(trusted, each, np.nan), _SEEING_PATCH / 3) for each in (columns, rows))
    return x + 1j * y
