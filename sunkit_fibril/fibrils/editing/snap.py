"""Move a path that was drawn by hand onto the nearest ridge of the image."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import Floats, Positions, SkyGrid
from sunkit_fibril.fibrils.curves.polynomials import smooth_fit
from sunkit_fibril.fibrils.curves.sampling import sample_across

# The image is read this many times a working pixel across the path.
_SAMPLES = 2
# The Gaussian scales of the ridge filter across the path, and of the smoothing along it, in working pixels.
_ACROSS, _ALONG = (1.5, 2.5, 4.0), 2.5
# The preference for a near ridge is a Gaussian of this share of the reach.
_NEARNESS = 0.7


def snap_to_ridge(
    positions: Positions, image: NDArray[np.floating], grid: SkyGrid, step: float, reach: float, *, bright: bool
) -> tuple[Positions, Positions, Floats] | None:
    """
    Return the positions on the ridge, its direction there, and the error of that in degrees; `None` if there is none.

    ``positions`` are ``step`` apart, and move sideways by up to ``reach``. All are in arcsec, from the first pixel.
    """
    normals = 1j * np.exp(1j * np.angle(ndimage.gaussian_filter1d(np.gradient(positions), 2 * _ALONG, mode="nearest")))
    inner = max(round(_SAMPLES * min(reach / step, max(grid.shape))), 2)
    margin = round(3 * _SAMPLES * max(_ACROSS))
    offsets = np.arange(-inner - margin, inner + margin + 1) * step / _SAMPLES
    pixels, steps = ([1, 1j] @ grid.pixel_steps(vectors) for vectors in (positions, normals))
    strip = sample_across(image, pixels, steps, offsets, extend=True)
    valid = np.isfinite(strip)
    if len(positions) < 3 or not valid.any():
        return None
    level = np.median(strip[valid])
    strength = _ridge_strength(np.where(valid, strip - level, 0) * (-1 if bright else 1))[:, margin:-margin]
    if not strength.max() > 1e-6 * abs(level):
        return None

    # The square root lets a faint ridge that is near win over a strong one that is far.
    offsets, strength = offsets[margin:-margin], strength / strength.max()
    score = np.sqrt(strength.clip(0)) * np.exp(-0.5 * (offsets / (_NEARNESS * reach)) ** 2)
    crest, height = _climb(strength, _best_route(score))
    centres = (positions + normals * np.interp(crest, np.arange(len(offsets)), offsets)) / step
    weights = np.clip(height / max(np.median(height), 1e-6), 0.1, 1) ** 2
    fitted = smooth_fit(Curves.single(centres, along=np.arange(len(centres), dtype=float), weight=weights))
    return fitted.points * step, fitted["slope"], np.minimum(np.degrees(fitted["direction_error"]), 90)


def _ridge_strength(strip: Floats) -> Floats:
    """Return how much each place of the straightened image is a dark line along it, at the best of a few widths."""
    smooth = ndimage.gaussian_filter1d(strip, _ALONG, axis=0, mode="nearest")
    curvatures = [
        scale**1.5 * ndimage.gaussian_filter1d(smooth, _SAMPLES * scale, order=2, mode="nearest") for scale in _ACROSS
    ]
    return np.max(curvatures, axis=0)


def _best_route(score: Floats) -> NDArray[np.intp]:
    """Return a column for each row, never over one from the last, such that the sum of ``score`` is highest."""
    # Only snapping needs this, and it is slow to import.
    from skimage.graph import MCP

    routes = MCP(1.01 - score, offsets=[(1, -1), (1, 0), (1, 1)])
    costs, _ = routes.find_costs([(0, column) for column in range(score.shape[1])])
    return np.array(routes.traceback((len(score) - 1, costs[-1].argmin())))[:, 1]


def _climb(strength: Floats, route: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """Return the sub-sample place and the height of the crest beside a route, which nearness has pulled aside."""
    points, sides = np.arange(len(route))[:, np.newaxis], np.array([-1, 0, 1])
    for _ in range(2 * _SAMPLES):
        route = route.clip(1, strength.shape[1] - 2)
        route = route + strength[points, route[:, np.newaxis] + sides].argmax(axis=1) - 1
    route = route.clip(1, strength.shape[1] - 2)
    left, middle, right = strength[points, route[:, np.newaxis] + sides].T
    return route + np.clip((right - left) / 2 / np.maximum(2 * middle - left - right, 1e-9), -1, 1), middle
