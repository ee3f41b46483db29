"""How the whole field has moved and turned between two frames."""

from copy import copy

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import Floats, Positions
from sunkit_fibril._world.registration import Motion, fit_motion
from sunkit_fibril.analysis.tracking.linking.matching import side_by_side
from sunkit_fibril.analysis.tracking.linking.views import FrameView, as_points
from sunkit_fibril.fibrils.curves.sampling import sample_across

# The motion of fewer fibrils than this cannot be told from the telescope's.
FEWEST_FIBRILS = 5
# With fewer pairs of fibrils than this, a turn would take up their own motion, so it must be three times its error.
_FEWEST_TO_TURN = 20
# Unrelated frames give peaks of up to about 5 standard deviations.
_SIGNIFICANT = 6
_MIN_MATCHED = 0.6
_LARGEST_RASTER = 512
# These are tried if the peak is low. Each refinement then matches fibrils further from the middle.
_SUDDEN_TURNS, _REFINEMENTS = np.radians([-9, -6, -3, 3, 6, 9]), 8
# The background is read at this many places along each axis. It is a fixed reference if two frames of it correlate so
# well, and give the shift to this share of a resolution element.
_BACKGROUND_PLACES, _STILL, _PRECISE = 48, 0.97, 0.08
# A Gaussian is down to 0.2% this many widths from its centre.
_WINGS = 1.5


def register(
    view: FrameView, reference: FrameView, max_shift: float, max_distance: float, max_angle: float
) -> FrameView | None:
    """Return a copy of ``view`` that is lined up with ``reference``, unless no motion makes their fibrils alike."""
    view, fixed = copy(view), reference.curves
    if not (len(view.curves) and len(fixed)):
        return None

    def mostly_matches(distance: float) -> bool:
        matched = side_by_side(view.curves, fixed, distance, max_angle)[0]
        return len(matched.points) > _MIN_MATCHED * min(len(view.curves.points), len(fixed.points))

    # Lining up one of a few fibrils could push the others apart.
    if len(view.curves) < FEWEST_FIBRILS and mostly_matches(max_distance):
        return view
    shift, significance = _correlate(view.curves, fixed, max_shift, max_distance / 2)
    if significance < 2 * _SIGNIFICANT and len(view.curves) >= _FEWEST_TO_TURN:
        for turned, angle in [(copy(view), angle) for angle in _SUDDEN_TURNS]:
            turned.remove_motion(0, angle)
            found = _correlate(turned.curves, fixed, max_shift, max_distance / 2)
            if found[1] > max(significance, _SIGNIFICANT + 1):
                view, (shift, significance) = turned, found
    if significance == 0:
        return None
    view.remove_motion(shift, 0)
    for _ in range(_REFINEMENTS):
        before = view.mesh
        view.remove_motion(*_refine(view, fixed, max_distance, max_angle))
        if np.abs(view.mesh - before).max() < 0.02 * max_distance:
            break
    # Long parallel fibrils correlate at many shifts, so their peak never stands out.
    return view if significance > _SIGNIFICANT or mostly_matches(max_distance / 2) else None


def background_shift(view: FrameView, reference: FrameView, resolution: float) -> complex:
    """Return the shift of the image between the fibrils, or NaN unless that is still and has structure enough."""
    field = as_points(reference.mesh)
    west, north = np.linspace(field.min(axis=0), field.max(axis=0), _BACKGROUND_PLACES).T
    places = np.add.outer(west, 1j * north).ravel()
    places = places[reference.is_clear(places, _WINGS) & view.is_clear(places, _WINGS)]

    def read(image: FrameView, pixels: Positions) -> Floats:
        """Return the mean round each pixel, and its slopes towards west and north in a resolution element."""
        steps, offsets = image.in_pixels(resolution * np.array([1, 1j])), np.arange(-2.0, 3)
        lines = [sample_across(image.values, pixels, np.full(len(pixels), step), offsets) for step in steps]
        return np.array([np.mean(lines, axis=(0, 2)), *(line @ offsets / 10 for line in lines)])

    def moved(motion: Motion) -> Floats:
        return read(view, pixels + view.in_pixels(np.array([resolution * motion.shift])))

    fixed, pixels = read(reference, reference.pixels_at(places)), view.pixels_at(places)
    match = fit_motion(fixed, moved, places / resolution, Motion(), turn=False)
    still = match is not None and match.correlation > _STILL and match.errors.max() < _PRECISE
    return resolution * match.motion.shift if match and still else complex(np.nan)


def _correlate(curves: Curves, reference: Curves, max_shift: float, cell: float) -> tuple[complex, float]:
    """Cross-correlate two pictures of the fibrils; return the peak's place, and its height in standard deviations."""
    margin = int(np.ceil(max_shift / cell))
    everywhere = np.r_[curves.points, reference.points]
    extent = np.array([np.ptp(everywhere.imag), np.ptp(everywhere.real)]) / cell
    # A wide field is folded on to itself, which keeps the peak and bounds the cost.
    sides = np.maximum(np.minimum(extent, _LARGEST_RASTER) + margin + 8, 2 * margin + 8)
    shape = tuple(fft.next_fast_len(int(side)) for side in sides)
    rows, columns = (fft.fftfreq(side).astype(np.float32) for side in shape)
    frequency = np.add.outer(rows**2, columns**2) * (2 * np.pi) ** 2
    # The pattern of directions on large scales matches at any shift, so only single lines may count.
    band = np.exp(-frequency) * (1 - np.exp(-8 * frequency))
    spectrum = fft.fft2(_picture(curves, cell, shape)) * fft.fft2(_picture(reference, cell, shape)).conj()
    correlation = fft.ifft2(spectrum * band).real

    lags = np.arange(-margin - 1, margin + 2)
    window = correlation[np.ix_(lags, lags)]
    distance = np.hypot(lags, lags[:, np.newaxis]) / margin
    # Of two equal peaks, as evenly spaced fibrils give, take the nearer.
    row, column = np.unravel_index(np.argmax(window * (1 - 0.05 * distance)), window.shape)
    height = window[row, column] / correlation.std() if distance[row, column] <= 1 else 0
    return cell * complex(lags[column], lags[row]), float(height)


def _picture(curves: Curves, cell: float, shape: tuple[int, ...]) -> NDArray[np.complex64]:
    x, y = np.round(curves.xy / cell).astype(int).T
    picture = np.zeros(shape, np.complex64)
    np.add.at(picture, (y % shape[0], x % shape[1]), np.abs(curves["step"]) * np.exp(2j * np.angle(curves["step"])))
    return picture


def _refine(view: FrameView, reference: Curves, max_distance: float, max_angle: float) -> tuple[complex, float]:
    """
    Return the shift and the turn that best cancel the fibrils' offsets, ignoring the few that move by themselves.

    A wave that runs along parallel fibrils would pass for a shift along them. So each fibril gives only its mean offset
    across, and the offsets of its two ends along it.
    """
    curves = view.curves
    mine, theirs = side_by_side(curves, reference, max_distance, max_angle)
    if not len(mine):
        return 0j, 0

    def design_of(directions: Positions, places: Positions) -> Floats:
        """Return the offsets that a step west, a step north and a turn give in these directions."""
        return np.c_[as_points(directions), (1j * (places - view.centre) * directions.conj()).real]

    rows = design_of(1j * np.exp(1j * np.angle(theirs["step"])), theirs.points)
    across = (np.column_stack([mine.mean(column) for column in rows.T]), mine.mean(mine["offset"]))

    my_ends = curves.tips.reshape(-1, 2)[mine.properties["row"]].T
    their_ends = reference.tips.reshape(-1, 2)[theirs.properties["row"]].T
    my_ends = np.where(mine.mean((mine["step"] * theirs["step"].conj()).real) > 0, my_ends, my_ends[::-1]).ravel()
    tips, middles = reference.points[their_ends], reference.points[their_ends.sum(axis=0) // 2]
    outwards = np.exp(1j * np.angle(tips - middles)).ravel()
    along = (design_of(outwards, tips.ravel()), ((curves.points[my_ends] - tips.ravel()) * outwards.conj()).real)

    motion, shares = np.zeros(3), mine.sizes / mine.sizes.max()
    for _ in range(5):
        # If neither kind of offset says anything about a direction, the shift along it stays as it was.
        matrix, pull = np.diag(np.array([max_distance, max_distance, max_angle]) ** -2.0), np.zeros(3)
        for (design, seen), share in ((across, shares), (along, np.tile(shares, 2))):
            residuals = seen - design @ motion
            typical = np.quantile(np.abs(residuals), 0.5, weights=share, method="inverted_cdf")
            weights = share / (residuals**2 + (2 * typical + 0.05 * max_distance) ** 2)
            matrix, pull = matrix + design.T * weights @ design, pull + design.T * weights @ seen
        motion = np.linalg.solve(matrix, pull)
    if len(mine) < _FEWEST_TO_TURN and motion[2] ** 2 < 9 * np.linalg.inv(matrix)[2, 2]:
        motion = np.append(np.linalg.solve(matrix[:2, :2], pull[:2]), 0)
    return complex(*motion[:2]), motion[2]
