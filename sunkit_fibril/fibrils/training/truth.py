"""What is known of the fibrils in a training scene, and the targets that this gives for a view of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril._utils.curves import Curves, starts_of
from sunkit_fibril._utils.kernels import kernel
from sunkit_fibril.data.simulate.layers import Floats, Plane, Positions
from sunkit_fibril.fibrils.curves.sampling import dips
from sunkit_fibril.fibrils.network.views import (
    ANGLE,
    CELL_COLUMNS,
    CELL_ROWS,
    END,
    OFFSET,
    OUTPUTS,
    PRESENCE,
    STRENGTH,
    WIDTH,
    View,
)
from sunkit_fibril.fibrils.working_image import rescale

# A view must find fibrils up to the first of these angles from its rows, and must not find those beyond the second.
_ANGLES = np.radians([27, 40])
# Likewise for the FWHM in pixels, since broader fibrils belong to the next level.
_WIDTHS = (16.0, 24.0)
_THINNEST = 1.8
# The ends of a fibril are where it has faded to this share of its depth.
_FADED = 0.35
_LABEL_EXACTNESS = 0.15
#: The fields of true centre lines, whose points are about a pixel apart, besides the ``tangent``. ``weight`` is 1
#: on a fibril, and 0 where it is too faint or hidden to count either way. ``from_end`` is the distance to the nearer
#: end, or NaN if the label may stop before the fibril does. ``exactness`` is below 1 if the label is itself measured.
_FIELDS = ("width", "contrast", "weight", "from_end", "exactness")


class Frame(NamedTuple):
    """A labelled image on the working grid, in half precision so that hundreds fit in memory."""

    intensity: NDArray[np.float16]
    contrast: NDArray[np.float16]
    valid: NDArray[np.bool_]
    centre_lines: NDArray[np.bool_]
    truth: Curves
    #: Where the labels may have left fibrils out.
    incomplete: NDArray[np.bool_]
    #: Whether the pixels are those of a full-disk telescope, too large to resolve the quiet Sun's mottles.
    coarse: bool
    #: The pixels of this frame in one of those on which the default network would trace it.
    zoom: float = 1.0


class Scene(NamedTuple):
    """A training image, and its contrast as the network sees it."""

    intensity: Plane
    contrast: Plane
    valid: NDArray[np.bool_]
    truth: Curves
    #: From `doubtful_valleys`, if `truth` may not hold every fibril.
    doubt: NDArray[np.complex64] | None
    #: How much a doubtful valley counts as background.
    certainty: float
    #: The same scene under more noise, if it is a real one.
    noisier: Plane | None = None


def join_truths(truths: Sequence[Curves]) -> Curves:
    """Return the fibrils of all, of which there may be none."""
    none = np.empty(0, complex)
    return Curves.concatenate(
        [Curves(none, starts_of([]), {"tangent": none} | dict.fromkeys(_FIELDS, none.real)), *truths]
    )


def moved(truth: Curves, corner: complex, zoom_x: float, zoom_y: float) -> Curves:
    """Return the fibrils on a grid that starts at ``corner``, with pixels larger by the zooms."""
    lengths = {name: truth[name] / np.sqrt(zoom_x * zoom_y) for name in ("width", "from_end")}
    return truth.with_points(rescale(truth.points - corner, zoom_x, zoom_y)).with_fields(**lengths)


def seen_in(truth: Curves, contrast: Plane) -> Curves:
    """Return the points that lie in an image, with the contrast that they have there."""
    pixels = np.round(truth.xy)
    inside = truth.keep_points(((pixels >= -3) & (pixels < np.add(contrast.shape[::-1], 3))).all(axis=1))
    dip = ndimage.uniform_filter1d(dips(contrast, inside.points, inside["tangent"], inside["width"]).mean(axis=0), 15)
    return inside.with_fields(contrast=np.maximum(dip, 0.2), weight=inside["weight"] * (inside["width"] > _THINNEST))


def truth_of(layer: Curves, transmitted: Plane | None = None) -> Curves:
    """Return the dark fibrils of a layer. Those that are no valley of the ``transmitted`` light count neither way."""
    owners, tangents = layer.owners, layer.tangents()
    body = layer["fade"] >= _FADED
    before = np.concatenate([[0], np.cumsum(body)])
    from_end = np.minimum(before[1:] - before[layer.starts[owners]], before[layer.starts[owners + 1]] - before[:-1])
    weight = body.astype(float)
    if transmitted is not None and len(owners):
        sides = ndimage.uniform_filter1d(dips(-np.log(transmitted + 1e-3), layer.points, tangents, layer["width"]), 9)
        clear = (sides.min(axis=0) > -0.5 * sides.mean(axis=0)) & (
            sides.mean(axis=0) > 0.12 * np.minimum(layer["depth"], 1)
        )
        weight *= (np.bincount(owners, clear & body) > 0.65 * np.bincount(owners, body))[owners]
    # Seeing of about this width is added to every scene.
    width, ones = np.hypot(layer["width"], 1.3), np.ones(len(owners))
    fields = dict(zip(_FIELDS, (width, ones, weight, 1.0 * from_end, ones), strict=True), tangent=tangents)
    return Curves(layer.points, layer.starts, fields).keep_points((layer["depth"] > 0) & (layer["fade"] > _FADED / 3))


def labelled_truth(curves: Curves, width: Floats, *, complete: bool) -> Curves:
    """Return labelled centre lines. Unless they are ``complete``, they are no evidence of where a fibril ends."""
    ones, along = np.ones(len(width)), curves.along
    from_end = np.minimum(along, curves.lengths[curves.owners] - along) if complete else ones * np.nan
    fields = dict(zip(_FIELDS, (width, ones, ones, from_end, ones * _LABEL_EXACTNESS), strict=True))
    return Curves(curves.points, curves.starts, fields | {"tangent": curves.tangents()})


def doubtful_valleys(contrast: Plane) -> NDArray[np.complex64]:
    """Return twice the direction of the dark valleys as unit vectors, and 0 where there is no valley."""
    fine, coarse = (ndimage.gaussian_filter(contrast, sigma) * sigma**2 for sigma in (1.3, 3.5))
    valley = np.minimum(ndimage.laplace(fine), ndimage.laplace(coarse)) < -0.03
    slope_y, slope_x = np.gradient(fine)
    along = -ndimage.gaussian_filter((slope_x + 1j * slope_y) ** 2, 4)
    return (valley * along / (np.abs(along) + 1e-12)).astype(np.complex64)


def view_targets(scene: Scene, view: View) -> NDArray[np.float32]:
    """Return the target of each output of each cell, and its weight, with axes (row, column, output, 2)."""
    centres, shape = view.centres(), scene.valid.shape
    x, y = np.round([centres.real, centres.imag]).astype(int)
    nearest = y.clip(0, shape[0] - 1), x.clip(0, shape[1] - 1)
    valid = scene.valid[nearest] & (y == nearest[0]) & (x == nearest[1])
    targets = np.zeros((view.rows, view.columns, OUTPUTS, 2), np.float32)
    targets[..., PRESENCE, 1] = 1
    if scene.doubt is not None:
        targets[(scene.doubt[nearest] / view.along**2).real > 0.1, PRESENCE, 1] = scene.certainty
    truth = scene.truth
    _mark_fibrils(
        targets, view, truth.points, truth["tangent"], truth.owners, np.array([truth[name] for name in _FIELDS])
    )
    targets[~valid] = 0
    return targets


@kernel
def _mark_fibrils(
    targets: NDArray[np.float32],
    view: View,
    points: Positions,
    tangents: Positions,
    owners: NDArray[np.intp],
    fields: Floats,
) -> None:
    """Give each cell to the fibril that passes nearest, favouring the stronger where two meet."""
    widths, contrast, weight, from_end, exactness = fields[0], fields[1], fields[2], fields[3], fields[4]
    best = np.full(targets.shape[:2], np.inf)
    x, y = ((points - view.origin) / view.along).real, ((points - view.origin) / view.across).real
    for point in range(len(x) - 1):
        column = int(np.floor(max(x[point], x[point + 1]) / CELL_COLUMNS))
        crosses = min(x[point], x[point + 1]) < column * CELL_COLUMNS and 0 <= column < view.columns
        joined = owners[point] == owners[point + 1] and abs(x[point + 1] - x[point]) < CELL_COLUMNS
        if not (crosses and joined):
            continue
        share, width = (column * CELL_COLUMNS - x[point]) / (x[point + 1] - x[point]), widths[point]
        tangent = tangents[point] + share * (tangents[point + 1] - tangents[point])
        angle = np.arctan((tangent / view.across).real / ((tangent / view.along).real + 1e-12))
        if abs(angle) > _ANGLES[1] or width > _WIDTHS[1]:
            continue
        height, band = y[point] + share * (y[point + 1] - y[point]), max(2.0, 0.27 * width)
        counts = weight[point] * (abs(angle) < _ANGLES[0] and width < _WIDTHS[0])
        margin = band + 0.5 + 0.08 * width
        first, last = int(np.ceil((height - margin) / CELL_ROWS)), int(np.floor((height + margin) / CELL_ROWS))
        for row in range(max(first, 0), min(last + 1, view.rows)):
            offset = height - row * CELL_ROWS
            counted = counts * (abs(offset) <= band)
            cost = abs(offset) / band - 0.5 * np.log(contrast[point]) + (0 if counted else 3 - weight[point])
            if cost >= best[row, column]:
                continue
            best[row, column] = cost
            cell, measured = targets[row, column], weight[point] * exactness[point] * (1 if counted else 0.3)
            ending = from_end[point] < max(4.0, 0.7 * width)
            cell[PRESENCE, 0], cell[PRESENCE, 1] = 1, counted
            cell[OFFSET, 0], cell[OFFSET, 1] = offset, measured / max(1.0, width / 6)
            cell[ANGLE, 0], cell[ANGLE, 1] = angle, measured
            cell[WIDTH, 0], cell[WIDTH, 1] = np.log(width), measured
            cell[STRENGTH, 0], cell[STRENGTH, 1] = np.log(contrast[point]), measured
            cell[END, 0], cell[END, 1] = ending, counted * np.isfinite(from_end[point])
