"""Layers of crowded fibrils that absorb the light from below. Positions are x + 1j * y, and lengths are in pixels."""

from typing import NamedTuple

import numpy as np
from astropy.stats import gaussian_fwhm_to_sigma
from numpy.random import Generator
from numpy.typing import NDArray

from sunkit_fibril._utils.bilinear import bilinear
from sunkit_fibril._utils.curves import Curves, owners_and_ranks, starts_of
from sunkit_fibril._utils.kernels import kernel, kernel_part

Plane = NDArray[np.float32]
Floats = NDArray[np.float64]
Positions = NDArray[np.complex128]

#: A field of directions is sampled this many pixels apart.
FIELD_CELL = 8
# A Gaussian is drawn out to this many standard deviations.
_PROFILE_REACH = 3.5


class Style(NamedTuple):
    """What the fibrils of a layer are like. Each pair is a range, drawn from evenly in the logarithm."""

    width: tuple[float, float]
    #: The length over the width.
    aspect: tuple[float, float]
    depth: tuple[float, float]
    #: The area of all the fibrils that are tried, over that of the image. Those that do not fit are left out.
    crowding: float
    #: The least distance between two centre lines, over the sum of their widths.
    gap: float = 0.6
    #: The standard deviation of a fibril's direction about that of the field, in radians.
    scatter: float = 0.03
    #: The typical turn away from the field, in radians over a fibril's length.
    bend: float = 0.1
    #: The standard deviation of the logarithm of the depth along a fibril. That of the width is half as large.
    ripple: float = 0.2
    #: The greatest share of the length over which an end fades.
    taper: float = 0.2
    #: The share of the fibrils that are interrupted somewhere.
    broken: float = 0.1
    #: The clear stretch beyond each end, as a share of the one after which no other fibril seems to continue it.
    end_gap: float = 1.0


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a number whose logarithm is uniform."""
    return float(low * (high / low) ** rng.random())


def grow_layer(field: Positions, shape: tuple[int, int], style: Style, rng: Generator) -> Curves:
    """
    Return fibrils that follow a ``field`` of directions, which is sampled every `FIELD_CELL` pixels.

    The size of each vector, up to 1, is the chance that a fibril may start there. The points are evenly spaced, and
    have the fields ``width`` (FWHM), ``depth`` (negative if bright) and ``fade``, the share of it left near an end.
    """
    typical = np.prod(style.width) * np.sqrt(np.prod(style.aspect))
    trials = rng.poisson(style.crowding * shape[0] * shape[1] / typical)
    width, aspect, depth = (low * (high / low) ** rng.random(trials) for low, high in style[:3])
    length = np.clip(width * aspect, 12, 2 * max(shape))
    turns = rng.normal(0, [[style.scatter], [style.bend], [style.bend]], (3, trials))
    origins = rng.uniform(0, shape[1], trials) + 1j * rng.uniform(0, shape[0], trials)
    allowed = rng.random(trials) < np.abs(
        field[tuple((np.array([origins.imag, origins.real]) / FIELD_CELL).astype(int))]
    )
    points, sizes = _streamlines(field, shape, origins, length * allowed, width, turns, style.gap, style.end_gap)
    kept = sizes > 0
    return _vary(points, sizes[kept], width[kept], depth[kept], style, rng)


def _vary(
    points: Positions, sizes: NDArray[np.intp], width: Floats, depth: Floats, style: Style, rng: Generator
) -> Curves:
    """Let the width and depth change along each fibril, and fade at its ends."""
    owners, along = owners_and_ranks(sizes)
    length = sizes[owners]

    def each(low: float, high: float) -> Floats:
        return rng.uniform(low, high, len(sizes))[owners]

    def wave(slowest: float) -> Floats:
        return np.sin(along / ((4 + width[owners]) * each(0.25, 1) * slowest) + each(0, 7))

    head, tail = (1 + style.taper * length * each(0, 1) ** 2 for _ in range(2))
    fade = np.minimum(np.minimum((along + 1) / head, (length - along) / tail), 1)
    hollow = (along - length * each(0.25, 0.75)) / np.minimum((2 + 0.6 * width[owners]) * each(0.5, 1.5), length / 12)
    dimming = 1 - (each(0, 1) < style.broken) * each(0.6, 1) * np.exp(-np.minimum(hollow**2, 20))
    widths = width[owners] * np.exp(style.ripple / 2 * (wave(6) + each(-2, 2) * (along / length - 0.5)))
    depths = depth[owners] * fade * dimming * np.exp(style.ripple * (wave(2) + wave(6)))
    return Curves(points, starts_of(sizes), {"width": widths, "depth": depths, "fade": fade})


@kernel
def _streamlines(
    field: Positions,
    shape: tuple[int, int],
    origins: Positions,
    lengths: Floats,
    widths: Floats,
    turns: Floats,
    gap: float,
    end_gap: float,
) -> tuple[Positions, NDArray[np.intp]]:
    """Follow the field both ways from each origin until another fibril is too near. Returns the points and sizes."""
    taken = np.zeros(shape, np.bool_)
    points = np.empty(int(lengths.sum()) + len(lengths), np.complex128)
    sizes, count = np.zeros(len(origins), np.intp), 0
    for fibril, origin in enumerate(origins):
        # The line runs on past both ends, to keep that stretch clear.
        spare = int(end_gap * (4 + 1.2 * widths[fibril]))
        half, clear = int(lengths[fibril] / 2) + spare, gap * widths[fibril]
        line, ends = np.empty(2 * half + 1, np.complex128), [half, half]
        for side, sign in enumerate((-1, 1)):
            point, last = origin, 0j
            for step in range(half + 1 if lengths[fibril] else 0):
                place = sign * step / half
                turn = turns[0, fibril] + turns[1, fibril] * place / 2 + turns[2, fibril] * place * abs(place) ** 2 / 2
                heading = _direction(field, point) * np.exp(1j * turn)
                kinked = step > 0 and abs(heading - last) * max(2.3 * widths[fibril], 7) > 1
                if kinked or _is_taken(taken, point, 1j * heading * clear):
                    break
                line[half + sign * step], ends[side] = point, half + sign * step
                point, last = point + sign * heading, heading
        size = ends[1] - ends[0] + 1 - 2 * spare
        if size >= max(10, 3.5 * widths[fibril], lengths[fibril] / 4):
            points[count : count + size] = line[ends[0] + spare : ends[1] + 1 - spare]
            sizes[fibril], count = size, count + size
            for index in range(ends[0] + spare // 2, ends[1] - spare // 2):
                _take(taken, line[index], 1j * (line[index + 1] - line[index]), clear + 0.5)
    return points[:count], sizes


@kernel_part
def _direction(field: Positions, point: complex) -> complex:
    x = min(max(point.real / FIELD_CELL, 0.0), field.shape[1] - 1.001)
    y = min(max(point.imag / FIELD_CELL, 0.0), field.shape[0] - 1.001)
    vector = bilinear(field, x, y, 0.0)
    return vector / (abs(vector) + 1e-30)


@kernel_part
def _is_taken(taken: NDArray[np.bool_], point: complex, across: complex) -> bool:
    for share in (0.0, -1.0, 1.0, -0.5, 0.5):
        place = point + share * across
        inside = 0 <= place.imag < taken.shape[0] and 0 <= place.real < taken.shape[1]
        if inside and taken[int(place.imag), int(place.real)]:
            return True
    return False


@kernel_part
def _take(taken: NDArray[np.bool_], point: complex, normal: complex, reach: float) -> None:
    for step in range(-int(1.5 * reach), int(1.5 * reach) + 1):
        place = point + normal * step / 1.5
        if 0 <= place.imag < taken.shape[0] and 0 <= place.real < taken.shape[1]:
            taken[int(place.imag), int(place.real)] = True


def summed_depth(layer: Curves, shape: tuple[int, int], to_pixels: Floats | None = None) -> Plane:
    """
    Return the depths of all the fibrils of a layer, added up on an image.

    ``to_pixels`` is the 2 x 3 affine map from the layer's positions to those of the image, if the two differ.
    """
    depth = np.zeros(shape, np.float32)
    affine = np.eye(2, 3) if to_pixels is None else np.ascontiguousarray(to_pixels)
    _add_blobs(depth, layer.points, layer.starts, layer["width"] * gaussian_fwhm_to_sigma, layer["depth"], affine)
    return depth


@kernel
def _add_blobs(
    image: Plane, points: Positions, starts: NDArray[np.intp], sigmas: Floats, depths: Floats, affine: Floats
) -> None:
    """Draw each fibril as a chain of round Gaussians, which sum to a ridge that falls to half at its ends."""
    (xx, xy, x0), (yx, yy, y0) = affine[0], affine[1]
    # The squared distance on the layer for a step of (x, y) pixels is a x^2 + 2 b x y + c y^2.
    area = (xx * yy - xy * yx) ** 2
    a, b, c = (yx * yx + yy * yy) / area, -(xx * yx + xy * yy) / area, (xx * xx + xy * xy) / area
    for fibril in range(len(starts) - 1):
        first, steps = starts[fibril], starts[fibril + 1] - starts[fibril] - 1
        spacing = abs(points[first + 1] - points[first])
        count = int(np.ceil(steps * spacing / sigmas[first : first + steps].min()))
        for link in range(count):
            place = (link + 0.5) * steps / count
            index = first + int(place)
            sigma, centre = sigmas[index], points[index] + place % 1 * (points[index + 1] - points[index])
            # A blurred arc peaks inside itself; this puts the ridge back on the true line.
            near = min(max(index, first + 1), first + steps - 1)
            centre -= (points[near + 1] - 2 * points[near] + points[near - 1]) * (sigma / spacing) ** 2 / 2
            peak = depths[index] * spacing * steps / count / (sigma * np.sqrt(2 * np.pi))
            x, y = xx * centre.real + xy * centre.imag + x0, yx * centre.real + yy * centre.imag + y0
            wide, high = _PROFILE_REACH * sigma * np.hypot(xx, xy), _PROFILE_REACH * sigma * np.hypot(yx, yy)
            left, right = max(int(x - wide), 0), min(int(x + wide) + 2, image.shape[1])
            rate, dx = -0.5 / sigma**2, left - x
            slowing = np.exp(2 * rate * a)
            for row in range(max(int(y - high), 0), min(int(y + high) + 2, image.shape[0] if left < right else 0)):
                # Along a row, each value is the last one times a ratio that itself shrinks by a fixed factor.
                dy = row - y
                value = peak * np.exp(rate * (a * dx * dx + 2 * b * dx * dy + c * dy * dy))
                ratio = np.exp(rate * (a * (2 * dx + 1) + 2 * b * dy))
                for column in range(left, right):
                    image[row, column] += value
                    value, ratio = value * ratio, ratio * slowing
