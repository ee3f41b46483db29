"""Find the solar limb in an array. Points are x + 1j * y in pixels, counted from 0."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril._utils.arrays import bin_image, finite_median, sample_at

Floats = NDArray[np.float64]
Points = NDArray[np.complex128]

#: The smallest radius that is looked for, in pixels.
SMALLEST_RADIUS = 20
#: Headers disagree on where a pixel's centre is, so errors up to this many pixels are always allowed.
PIXEL_SLACK = 1.6
# The search runs on the image binned to about this side, and its tolerance is in those pixels.
_SEARCH_SIDE, _SEARCH_TOLERANCE = 512, 1.5
_SEARCH_RAYS, _EDGES_A_RAY, _TRIAL_CIRCLES = 180, 4, 1000
_FINE_RAYS = 720
# In pixels.
_THIN_RING = 5
# Chance alignments of filaments and plage fall short of this share of a circle.
_LEAST_COVERAGE = 0.3
# On a shorter arc, a shift of the centre cannot be told from a flattening.
ELLIPSE_COVERAGE = 0.6
# The sky is judged in sectors of this many rays, between these distances from the centre in radii.
_SECTORS, _RAYS_A_SECTOR, _DISTANCES = 36, 10, np.arange(0.6, 1.125, 0.005)
# A step in brightness is measured over this many of those distances, and the limb is blurred over this many radii.
_STEP_SAMPLES, _BLURRED = 15, 0.035
# The limb's step exceeds these multiples of the image's range, of the sky's median deviation, and of any step inside.
_OVER_SPAN, _OVER_SKY, _OVER_DISK = 0.1, 12, 1.5


@dataclass(frozen=True)
class Limb:
    """
    A nearly round outline.

    Attributes
    ----------
    centre : complex
    radius : float
        The mean of the semi-axes.
    stretch : complex
        Half the difference of the semi-axes, at twice the angle of the longer one.
    coverage : float
        The share of the outline along which an edge is seen, or that has sky outside it if that is less.
    """

    centre: complex
    radius: float
    stretch: complex = 0j
    coverage: float = 0.0

    @property
    def flattening(self) -> float:
        """The difference of the longest and the shortest diameter, over their mean."""
        return 2 * abs(self.stretch) / self.radius

    @property
    def is_round(self) -> bool:
        """Whether the diameters differ by 1% or less, or by too few pixels to tell."""
        return self.flattening <= max(0.01, PIXEL_SLACK / self.radius)

    def radius_at(self, angles: Floats) -> Floats:
        """Return the distance from the centre to the outline, at angles in radians from the x axis."""
        return self.radius + (self.stretch * np.exp(-2j * angles)).real

    def points(self, angles: Floats) -> Points:
        """Return the outline at angles in radians from the x axis."""
        return self.centre + self.radius_at(angles) * np.exp(1j * angles)

    def height(self, points: Points) -> Floats:
        """Return how far points lie outside the outline."""
        offsets = points - self.centre
        return np.abs(offsets) - self.radius_at(np.angle(offsets))

    def radial_distance(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Return each pixel's distance from the centre, in mean radii."""
        y, x = (
            (np.arange(size, dtype=np.float32) - np.float32(middle)) / np.float32(self.radius)
            for size, middle in zip(shape, (self.centre.imag, self.centre.real), strict=True)
        )
        return np.sqrt(np.add.outer(y * y, x * x))

    def zoomed(self, factor: float) -> "Limb":
        """Return the outline in an image with ``factor`` times as many pixels along each side."""
        corner = 0.5 + 0.5j
        return Limb(
            (self.centre + corner) * factor - corner, self.radius * factor, self.stretch * factor, self.coverage
        )


def find_limb(data: NDArray[Any]) -> Limb | None:
    """
    Return the limb of a whole disk, or `None` if no round edge has sky outside it. NaN pixels give no evidence.

    Edges along rays vote for circles, so that prominences and cloud are outvoted. A circle counts only where it has sky
    outside it. Of nested circles the limb is the innermost, since a field stop and a brightened ring lie outside it.
    """
    factor = max(round(min(data.shape) / _SEARCH_SIDE), 1)
    small = bin_image(data, factor)
    values = small[np.isfinite(small)]
    if min(small.shape) < 2 * SMALLEST_RADIUS or values.size == 0:
        return None
    low, high = np.quantile(values, [0.01, 0.99])
    if low == high:
        return None
    origin = complex(*ndimage.center_of_mass(small > (low + high) / 2)[::-1])
    edges = _edge_points(small, origin, 0.004 * (high - low))
    outlines = _outlines(edges, origin, max(SMALLEST_RADIUS / factor, 0.1 * min(small.shape)), max(small.shape))
    outlines = [
        replace(each, coverage=min(each.coverage, _share_with_sky(small, each, high - low))) for each in outlines
    ]
    outlines = [outline for outline in outlines if outline.coverage >= _LEAST_COVERAGE]
    if not outlines:
        return None
    limb = max(outlines, key=lambda outline: outline.coverage)
    for other in outlines:
        inner, outer = sorted((limb, other), key=lambda outline: outline.radius)
        if abs(inner.centre - outer.centre) + inner.radius <= outer.radius + _SEARCH_TOLERANCE:
            limb = inner if _is_disk_within(small, inner, outer) else outer
    limb = limb.zoomed(factor)
    # The search may have followed the inner edge of a thin ring on one side and its outer edge on the other.
    for reach in (max(_SEARCH_TOLERANCE * factor, min(_THIN_RING, 0.02 * limb.radius)), _SEARCH_TOLERANCE * factor):
        limb = _refine(data, limb, reach)
    return replace(limb, coverage=min(limb.coverage, _share_with_sky(small, limb.zoomed(1 / factor), high - low)))


def _slopes(rays: Floats, sigma: float) -> Floats:
    return ndimage.gaussian_filter1d(rays, sigma, order=1, mode="nearest", truncate=3)


def _edge_points(image: NDArray[np.floating], origin: complex, faintest: float) -> Points:
    """Return the strongest edges, of either sign, on rays from ``origin``: a row a ray, NaN for none."""
    directions = np.exp(2j * np.pi * np.arange(_SEARCH_RAYS) / _SEARCH_RAYS)
    points = origin + directions[:, None] * np.arange(0, 0.75 * max(image.shape), 0.5)
    steepness = np.abs(_slopes(sample_at(image, points), 1.5))
    floor = max(5 * np.nan_to_num(finite_median(steepness.ravel())), faintest)
    # An edge that runs into missing pixels has no known peak.
    peaks = steepness == ndimage.maximum_filter1d(np.nan_to_num(steepness, nan=np.inf), 7)
    strength = np.where(peaks & (steepness > floor), steepness, 0)
    strength[strength < 0.15 * strength.max(axis=1, keepdims=True)] = 0
    strongest = np.argsort(-strength, axis=1, kind="stable")[:, :_EDGES_A_RAY]
    return np.where(np.take_along_axis(strength, strongest, 1) > 0, np.take_along_axis(points, strongest, 1), np.nan)


def _outlines(edges: Points, origin: complex, smallest: float, largest: float) -> list[Limb]:
    """Return up to four outlines that many rays agree on, by random sample consensus."""
    edges, found = edges.copy(), []
    # A fixed seed, so that one image always gives one limb.
    generator = np.random.default_rng(0)
    for _ in range(4):
        points = edges[np.isfinite(edges)]
        if len(points) < _LEAST_COVERAGE * len(edges):
            break
        a, b, c = generator.choice(points, (3, _TRIAL_CIRCLES))
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = (c - a) / (b - a)
            centres = a + (b - a) * (ratio - np.abs(ratio) ** 2) / (2j * ratio.imag)
            radii = np.abs(a - centres)
        # A circle that every ray crosses once has their origin inside it.
        possible = (radii > smallest) & (radii < largest) & (np.abs(centres - origin) < radii)
        if not possible.any():
            break
        centres, radii = centres[possible], radii[possible]
        best = (np.abs(np.abs(points - centres[:, None]) - radii[:, None]) < _SEARCH_TOLERANCE).sum(axis=1).argmax()
        outline = _fit(edges, Limb(centres[best], radii[best]), _SEARCH_TOLERANCE)
        heights = outline.height(edges) / _SEARCH_TOLERANCE
        # Where edges are everywhere, as among fibrils, slightly smaller circles pass through many as well.
        by_chance = np.mean([(np.abs(heights + inward) < 1).any(axis=1) for inward in (4, 6, 8)])
        possible_size = max(smallest, abs(outline.centre - origin)) < outline.radius < largest
        if outline.coverage - by_chance >= _LEAST_COVERAGE and possible_size:
            found.append(outline)
        edges[np.abs(heights) < 2] = np.nan
    return found


def _fit(edges: Points, start: Limb, tolerance: float) -> Limb:
    """Fit a circle to the edges (a row a ray) near ``start``, or an ellipse if that fits much better."""
    circle, circle_misfit = _least_squares(edges, replace(start, stretch=0j), tolerance, terms=3)
    ellipse, ellipse_misfit = _least_squares(edges, start, tolerance, terms=5)
    better = ellipse.coverage > ELLIPSE_COVERAGE and ellipse_misfit < circle_misfit - 0.05
    return ellipse if better else circle


def _least_squares(edges: Points, limb: Limb, tolerance: float, *, terms: int) -> tuple[Limb, float]:
    """Fit with Tukey's weights to the nearest edge of each ray. The misfit runs from 0 to 1."""
    rays = np.arange(len(edges))
    # The wide early steps let an ellipse grow from the arc that a circle shares with it.
    for reach in tolerance * np.array([3, 3, 3, 3, 3, 3, 2, 2, 1.5, 1.5, 1, 1, 1]):
        heights = np.nan_to_num(limb.height(edges), nan=1e9)
        nearest = np.abs(heights).argmin(axis=1)
        height = heights[rays, nearest]
        near = np.abs(height) < reach
        if near.sum() < 2 * terms:
            return replace(limb, coverage=0.0), 1.0
        turn = np.exp(1j * np.angle(edges[rays, nearest][near] - limb.centre))
        design = np.stack([np.ones(len(turn)), turn.real, turn.imag, (turn**2).real, (turn**2).imag], axis=1)
        weights = 1 - (height[near] / reach) ** 2
        step = np.zeros(5)
        step[:terms] = np.linalg.lstsq(design[:, :terms] * weights[:, None], height[near] * weights, rcond=1e-3)[0]
        limb = Limb(
            complex(limb.centre + complex(*step[1:3])), float(limb.radius + step[0]), limb.stretch + complex(*step[3:])
        )
    return replace(limb, coverage=float(near.mean())), float(np.minimum(np.abs(height) / tolerance, 1).mean())


def _share_with_sky(image: NDArray[np.floating], outline: Limb, span: float) -> float:
    """Return the share of the sectors in which the outline is much the strongest edge, and has even sky outside it."""
    angles = np.linspace(0, 2 * np.pi, _SECTORS * _RAYS_A_SECTOR, endpoint=False).reshape(_SECTORS, 1, -1)
    polar = sample_at(image, outline.centre + (outline.points(angles) - outline.centre) * _DISTANCES[:, None])
    # Filaments, plage and prominences leave little trace in the median of a sector.
    steps = np.nan_to_num(np.ptp(sliding_window_view(finite_median(polar), _STEP_SAMPLES, axis=1), axis=-1))
    starts, ends = _DISTANCES[: 1 - _STEP_SAMPLES], _DISTANCES[_STEP_SAMPLES - 1 :]
    edge, inside = steps[:, (starts < 1) & (ends > 1)].max(axis=1), steps[:, ends < 1 - _BLURRED].max(axis=1)
    # The median of each ray is free of noise and of the aureole's slope. Where the frame has ended, it is NaN.
    sky = finite_median(polar[:, _DISTANCES > 1 + _BLURRED].swapaxes(1, 2))
    deviation = np.nan_to_num(finite_median(np.abs(sky - finite_median(sky)[:, None])))
    return float(np.mean((edge > _OVER_SPAN * span) & (edge > _OVER_SKY * deviation) & (edge > _OVER_DISK * inside)))


def _is_disk_within(image: NDArray[np.floating], inner: Limb, outer: Limb) -> bool:
    """Tell the Sun within a field stop or a ring from a round cloud on the Sun."""
    within = inner.radial_distance(image.shape) < 1
    around = ~within & (outer.radial_distance(image.shape) < 1)
    bright = inner.radius > 0.8 * outer.radius or finite_median(image[within]) > finite_median(image[around])
    return bool(bright and inner.coverage > outer.coverage / 2)


def _innermost_edge(slope: Floats) -> int:
    """Return the index of the first strong edge of a radial profile, from its slope."""
    peaks = (slope == ndimage.maximum_filter1d(slope, 5)) | (slope == ndimage.minimum_filter1d(slope, 5))
    return int((peaks & (np.abs(slope) >= 0.25 * np.abs(slope).max())).argmax())


def _blur_bias(slope: Floats, edge: int) -> float:
    """
    Return how many samples outside an edge its steepest point lies, to first order.

    Blur mixes in the slopes on both sides, so limb darkening and a ring that fades outwards both pull it inwards.
    """
    samples = np.arange(len(slope))
    before, top, after = np.interp([edge - 1, edge, edge + 1], samples, slope)
    if top * (2 * top - before - after) <= 0:
        return 0.0
    sigma = np.sqrt(top / (2 * top - before - after))
    peak = edge + (after - before) / (2 * (2 * top - before - after))
    inside, outside = np.interp([peak - 2.5 * sigma, peak + 2.5 * sigma], samples, slope)
    return float(sigma * np.clip((outside - inside) / (top * np.sqrt(2 * np.pi)), -0.5, 0.5))


def _refine(data: NDArray[Any], limb: Limb, reach: float) -> Limb:
    """Fit the steepest point of the edge on rays at full resolution, looking within ``reach`` pixels of it."""
    step = max(0.5, limb.radius / 1800)
    angles = 2 * np.pi * np.arange(_FINE_RAYS) / _FINE_RAYS
    heights = np.arange(-1, 1, step / (span := 3 * reach + 4)) * span
    directions = np.exp(1j * angles)[:, None]
    points = limb.points(angles)[:, None] + directions * heights
    rays = sum(sample_at(data, points + 1j * directions * aside * step) for aside in (-3, 0, 3))
    slopes = _slopes(np.asarray(rays), 1.5)
    # Rays under cloud, which hold no edge, must not outvote the others.
    contrast = np.nan_to_num(np.abs(slopes)).max(axis=1)
    shared = np.nan_to_num(finite_median(slopes[contrast >= np.quantile(contrast, 1 - limb.coverage)].T))
    # In a small picture the limb darkening is as steep as the rise to a thin bright ring, but it is no edge.
    darkening = np.median(shared[: len(shared) // 3])
    shared, slopes = shared - darkening, slopes - darkening
    edge = _innermost_edge(shared)
    window = np.abs(heights - heights[edge]) <= reach
    steepness = np.nan_to_num(np.sign(shared[edge]) * slopes[:, window])
    peak = steepness.argmax(axis=1).clip(1, window.sum() - 2)
    before, top, after = np.take_along_axis(steepness, peak[:, None] + [-1, 0, 1], 1).T
    seen = (top > before) & (top >= after) & (top > 0.15 * np.quantile(top, 0.9))
    shift = (after - before) / np.where(seen, 2 * (2 * top - before - after), np.nan)
    edges = (
        points[:, window][np.arange(_FINE_RAYS), peak] + directions[:, 0] * (shift - _blur_bias(shared, edge)) * step
    )
    fitted = _fit(edges[:, None], replace(limb, radius=limb.radius + heights[edge]), max(reach / 2, 1.0))
    return (
        replace(fitted, coverage=max(fitted.coverage, limb.coverage)) if fitted.coverage > limb.coverage / 2 else limb
    )
