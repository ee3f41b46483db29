"""
Scores that compare two tracings (Jiang et al. 2021, section 4.2).

The two masks, ``found`` and ``truth``, are Maps or arrays of the same shape. A pixel belongs to a fibril where the mask
is above zero, so images of labels can be used too. A probability must be thresholded first. Pixels that are NaN or
masked in either image are left out. The numbers of the equations are those of the paper.
"""

from typing import NamedTuple, TypeAlias, TypeVar

import astropy.units as u
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree
from skimage.morphology import skeletonize
from sunpy.map import GenericMap

from sunkit_fibril._utils.angles import axial_difference
from sunkit_fibril._world.align import on_one_grid
from sunkit_fibril._world.maps import missing_pixels, values_of
from sunkit_fibril._world.planes import accepts_planes

__all__ = [
    "CentreLineScores",
    "angle_difference",
    "centre_line_scores",
    "fcfp",
    "fdfp",
    "pixel_similarity",
    "rand_index",
    "thicken",
    "unthicken",
]

Mask: TypeAlias = GenericMap | ArrayLike
Image = TypeVar("Image", GenericMap, np.ndarray)

# Scores compare whole pixels, so they bear more rounding in a header than an interpolation does.
_SAME_GRID_PIXELS = 0.01


class CentreLineScores(NamedTuple):
    """
    How well two sets of centre lines agree.

    Examples
    --------
    >>> CentreLineScores(precision=1.0, recall=0.6, f1=0.75).recall
    0.6
    """

    #: The fraction of the traced centre-line pixels that lie near a true one.
    precision: float
    #: The fraction of the true centre-line pixels that lie near a traced one.
    recall: float
    #: The harmonic mean of the precision and the recall.
    f1: float


@accepts_planes
def pixel_similarity(found: Mask, truth: Mask) -> float:
    """
    Return the pixel similarity (PS, equation 3): the fraction of all pixels on which two masks agree.

    Most pixels are background, so even a poor tracing scores close to 1.

    Examples
    --------
    >>> pixel_similarity([[1, 1, 0, 0]], [[1, 0, 0, 0]])
    0.75
    """
    _, differing, total = _counts(found, truth)
    return (total - differing) / total


@accepts_planes
def fcfp(found: Mask, truth: Mask) -> float:
    """
    Return the fraction of common fibril pixels (FCFP, equation 4).

    This is twice the number of fibril pixels that the masks have in common, divided by the sum of their numbers of
    fibril pixels. It is also called the Dice coefficient. It is 1 for identical masks, even if they are empty.

    To score centre lines against the GST labels, `thicken` them first.

    Examples
    --------
    >>> fcfp([[1, 1, 1, 0]], [[1, 0, 0, 0]])
    0.5
    """
    both, differing, _ = _counts(found, truth)
    return 2 * both / (2 * both + differing) if both + differing else 1.0


@accepts_planes
def fdfp(found: Mask, truth: Mask) -> float:
    """
    Return the fraction of disjunct fibril pixels (FDFP, equation 5), which is 1 minus `fcfp`.

    Examples
    --------
    >>> fdfp([[1, 1, 0, 0]], [[1, 1, 0, 0]])
    0.0
    """
    return 1.0 - fcfp(found, truth)


@accepts_planes
def rand_index(found: Mask, truth: Mask) -> float:
    """
    Return the Rand index: the fraction of all pairs of pixels on which two masks agree.

    The masks agree on a pair if both put its two pixels in the same class, fibril or background, or if neither does.

    Examples
    --------
    >>> rand_index([[1, 1, 0, 0]], [[1, 0, 0, 0]])
    0.5
    """
    _, differing, total = _counts(found, truth)
    pairs = total * (total - 1) // 2
    # With two classes, a pair is inconsistent when the masks differ on exactly one of its pixels.
    return 1.0 - (total - differing) * differing / pairs if pairs else 1.0


@accepts_planes
def centre_line_scores(found: Mask, truth: Mask, *, tolerance: float | u.Quantity = 1.5) -> CentreLineScores:
    """
    Compare the centre lines of two masks, allowing a small distance between them.

    Both masks are first thinned to lines that are one pixel wide. Unlike `fcfp`, these scores do not punish a correct
    line for lying one pixel to the side.

    Parameters
    ----------
    found, truth : `~sunpy.map.GenericMap` or array-like
        The traced mask and the true one. Thickening moves a line by half a pixel, so `thicken` both or neither.
    tolerance : float or `~astropy.units.Quantity`, optional
        The greatest distance, in pixels, at which two pixels match.

    Returns
    -------
    CentreLineScores
        The precision, the recall and their harmonic mean. The precision is 1 if nothing was traced, and the recall
        is 1 if there was nothing to find.

    Examples
    --------
    >>> import numpy as np
    >>> centre_line_scores(np.eye(8), np.eye(8, k=1))
    CentreLineScores(precision=1.0, recall=1.0, f1=1.0)
    """
    reach = u.Quantity(tolerance, u.pix).value
    if not reach >= 0:
        raise ValueError(f"tolerance is {tolerance}; give a distance of zero pixels or more.")
    found_mask, true_mask, _ = _masks(found, truth)
    found_pixels, true_pixels = np.argwhere(skeletonize(found_mask)), np.argwhere(skeletonize(true_mask))
    precision = _share_near(found_pixels, true_pixels, reach)
    recall = _share_near(true_pixels, found_pixels, reach)
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return CentreLineScores(precision, recall, f1)


@accepts_planes
def angle_difference(first: GenericMap | u.Quantity, second: GenericMap | u.Quantity) -> u.Quantity:
    """
    Return the acute angle between two orientations (equation 6).

    Parameters
    ----------
    first, second : `~sunpy.map.GenericMap` or `~astropy.units.Quantity`
        The orientations. If both are Maps, they must have the same pixels and coordinates.

    Returns
    -------
    `~astropy.units.Quantity`
        The difference, from 0 to 90 deg. It is NaN where either orientation is missing.

    Examples
    --------
    >>> import astropy.units as u
    >>> angle_difference(175 * u.deg, 5 * u.deg)
    <Quantity 10. deg>
    """
    _require_one_grid(first, second)
    return np.abs(axial_difference(_degrees(first, "first"), _degrees(second, "second"))) * u.deg


def thicken(mask: Image, *, origin: str | None = None) -> Image:
    """
    Thicken centre lines to two pixels, so that they can be compared with the GST labels.

    As in those labels, each pixel becomes a 2 x 2 square that extends to the right and down the picture.

    Parameters
    ----------
    mask : `~sunpy.map.GenericMap` or `numpy.ndarray`
        A mask of lines that are one pixel wide.
    origin : {"lower", "upper"}
        Whether row 0 is at the bottom or the top of the picture. It is needed only for an array. Give "lower" for
        the ``data`` of a Map, and "upper" for an array that was read straight from a PNG file.

    Returns
    -------
    `~sunpy.map.GenericMap` or `numpy.ndarray`
        A Map of 0 and 1 for a Map, or else a boolean array.

    Examples
    --------
    >>> import numpy as np
    >>> thicken(np.array([[0, 0, 0], [0, 1, 0], [0, 0, 0]]), origin="upper").astype(int)
    array([[0, 0, 0],
           [0, 1, 1],
           [0, 1, 1]])
    """
    rows = _top_row_first(mask, origin)
    padded = np.pad(_binary(mask, "mask")[0][rows], ((1, 0), (1, 0)))
    return _like(mask, np.logical_or.reduce(_corners(padded))[rows])


def unthicken(label: Image, *, origin: str | None = None) -> Image:
    """
    Undo `thicken`, to recover the centre lines of a GST label.

    Parameters
    ----------
    label : `~sunpy.map.GenericMap` or `numpy.ndarray`
        Lines thickened by a 2 x 2 square.
    origin : {"lower", "upper"}
        As for `thicken`.

    Returns
    -------
    `~sunpy.map.GenericMap` or `numpy.ndarray`
        A Map of 0 and 1 for a Map, or else a boolean array.

    Examples
    --------
    >>> import numpy as np
    >>> line = np.pad(np.eye(5, dtype=bool), 2)
    >>> np.array_equal(unthicken(thicken(line, origin="upper"), origin="upper"), line)
    True
    """
    rows = _top_row_first(label, origin)
    # Squares at the last row and column are cut off by the frame.
    padded = np.pad(_binary(label, "label")[0][rows], ((0, 1), (0, 1)), mode="edge")
    return _like(label, np.logical_and.reduce(_corners(padded))[rows])


def _corners(padded: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
    return [padded[:-1, :-1], padded[1:, :-1], padded[:-1, 1:], padded[1:, 1:]]


def _top_row_first(mask: Mask, origin: str | None) -> slice:
    if origin is None and isinstance(mask, GenericMap):
        origin = "lower"
    if origin not in ("lower", "upper"):
        raise ValueError(
            f"origin is {origin!r}. The labels are thickened down the picture, so say where the array's first row "
            "is: origin='lower' for a Map's data, origin='upper' for an array read straight from a PNG file."
        )
    return slice(None, None, 1 if origin == "upper" else -1)


def _like(original: Image, mask: NDArray[np.bool_]) -> Image:
    if isinstance(original, GenericMap):
        return type(original)(mask.astype(np.uint8), original.meta.copy())
    return mask


def _degrees(angle: GenericMap | u.Quantity, name: str) -> NDArray[np.floating]:
    unit = getattr(angle, "unit", None)
    if unit is None or not unit.is_equivalent(u.deg):
        raise TypeError(f"{name} has the unit {unit}; give a Quantity or a Map of angles, such as tracing.orientation.")
    values = values_of(angle) if isinstance(angle, GenericMap) else np.ma.asarray(angle.value, float).filled(np.nan)
    return values.astype(float, copy=False) * unit.to(u.deg)


def _binary(mask: Mask, name: str) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return where a mask marks fibrils, and where it has a value."""
    values = np.ma.array(mask.data, mask=missing_pixels(mask)) if isinstance(mask, GenericMap) else np.ma.asarray(mask)
    if values.ndim != 2 or values.dtype.kind not in "buif":
        raise ValueError(f"{name} has shape {values.shape} and type {values.dtype}; give a Map or a 2-D mask.")
    valid = np.isfinite(values.data) & ~np.ma.getmaskarray(values)
    if values.dtype.kind == "f" and np.any(values.data[valid] % 1):
        raise ValueError(f"{name} holds fractions, so it is not a mask. Threshold it first: probability.data >= 0.5.")
    return valid & (values.data > 0), valid


def _masks(found: Mask, truth: Mask) -> tuple[NDArray[np.bool_], NDArray[np.bool_], int]:
    """Return both masks where both have a value, and the number of such pixels."""
    (found_mask, found_valid), (true_mask, true_valid) = _binary(found, "found"), _binary(truth, "truth")
    if found_mask.shape != true_mask.shape:
        raise ValueError(f"found has shape {found_mask.shape} and truth {true_mask.shape}; put them on one grid.")
    _require_one_grid(found, truth)
    valid = found_valid & true_valid
    if not valid.any():
        raise ValueError("found and truth have no pixel with a value in common: all are NaN or masked.")
    return found_mask & valid, true_mask & valid, int(np.count_nonzero(valid))


def _require_one_grid(first: object, second: object) -> None:
    both_maps = isinstance(first, GenericMap) and isinstance(second, GenericMap)
    if both_maps and not on_one_grid(first, second, tolerance=_SAME_GRID_PIXELS):
        raise ValueError(
            "The two Maps are on different grids. Reproject one, or pass their .data to compare pixel by pixel."
        )


def _counts(found: Mask, truth: Mask) -> tuple[int, int, int]:
    """Count the pixels that both masks mark, those that only one marks, and all that have a value."""
    found_mask, true_mask, total = _masks(found, truth)
    return int(np.count_nonzero(found_mask & true_mask)), int(np.count_nonzero(found_mask ^ true_mask)), total


def _share_near(pixels: NDArray[np.intp], others: NDArray[np.intp], reach: float) -> float:
    if len(pixels) == 0:
        return 1.0
    distance, _ = KDTree(others).query(pixels, distance_upper_bound=reach + 1)
    return float(np.mean(distance <= reach))
