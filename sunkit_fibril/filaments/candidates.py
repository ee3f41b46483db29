"""Everything that may be a filament in one image, with the measures by which it is judged."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.preprocess import Prepared
from sunkit_fibril.fibrils.working_image import near_invalid, resize
from sunkit_fibril.filaments.chirality import bearings
from sunkit_fibril.filaments.flatten import FlatDisk, texture
from sunkit_fibril.filaments.network import AREA, FilamentNetwork, network_input, predict
from sunkit_fibril.filaments.segment import OUTLINE, find_fragments, link_fragments

# In solar radii. Beyond 70 degrees from disk centre a filament is seen from the side, and hides its own place.
_FURTHEST = math.sin(math.radians(70))
# In arcsec. Larger pixels do not resolve barbs and fibrils, so their streaks would be chance alignments.
_RESOLVED = 2.6
# If this share of an outline follows the edge of what is seen, it is the shade of a cloud or of vignetting.
_ALONG_EDGE = 0.25
# In working pixels.
_SHORTEST, _AROUND = 5, 5


class Candidates(NamedTuple):
    """The candidates on the working grid."""

    #: The ``region`` of each candidate on its fragments, and 0 elsewhere.
    regions: NDArray[np.int32]
    #: Their properties are the ``region``, the ``bearing``, which is positive if dextral, and the ``evidence``: 1, and
    #: the logarithms of the depth of the valley along the spine, of the depth below the surroundings, and of the area.
    spines: Curves
    #: The mean and the variance, between the views, of the probability that a pixel lies in a filament.
    moments: NDArray[np.float32]
    #: The flattened disk on the input's pixels, with NaN where it is not seen.
    contrast: NDArray[np.float32]


def find_candidates(network: FilamentNetwork, prepared: Prepared, flat: FlatDisk) -> Candidates:
    """Run the network, and measure what it marks."""
    signal = flat.contrast / texture(flat.contrast, flat.valid)
    views = predict(network, network_input(signal, flat.valid, flat.radius)) * flat.valid
    area, channel = views.mean(axis=0)
    regions, spines = link_fragments(*find_fragments(area, channel), channel)
    image = prepared.image
    contrast = ((image.data - flat.zero) / resize(flat.quiet_sun, image.grid.shape, linear=True) - 1).astype(np.float32)
    # On the sky, north is counter-clockwise from west. In the pixels of a mirrored image it is clockwise.
    handedness = np.sign(np.linalg.det(image.grid.pixel_matrix)) * (image.grid.pixel_size < _RESOLVED)
    bearing = handedness * bearings(np.where(prepared.traced, contrast, 0), flat, area, regions, spines)
    kept = (spines.lengths >= _SHORTEST) & (spines.mean(spines.at(flat.radius)) < _FURTHEST)
    kept &= _share_at_edge(regions, flat.valid) < _ALONG_EDGE
    properties = {"bearing": bearing, "evidence": _evidence(regions, spines, area, signal), **spines.properties}
    spines = Curves(spines.points, spines.starts, {}, properties | {"region": np.arange(len(spines)) + 1}).select(kept)
    moments = np.stack([area, views[:, AREA].var(axis=0)])
    return Candidates(regions, spines, moments, np.where(prepared.traced, contrast, np.nan))


def _share_at_edge(regions: NDArray[np.int32], valid: NDArray[np.bool_]) -> NDArray[np.float64]:
    outlines = (regions > 0) & ~ndimage.binary_erosion(regions)
    owners = regions[outlines] - 1
    return np.bincount(owners, near_invalid(valid, _AROUND)[outlines]) / np.bincount(owners)


def _evidence(regions: NDArray[np.int32], spines: Curves, area: NDArray, signal: NDArray) -> NDArray[np.float64]:
    rows, valley = [], ndimage.gaussian_filter(signal, 4) - ndimage.gaussian_filter(signal, 1)
    for label, (box, spine) in enumerate(zip(ndimage.find_objects(regions), spines, strict=True), 1):
        box = tuple(slice(max(side.start - _AROUND, 0), side.stop + _AROUND) for side in box)
        inside = (regions[box] == label) & (area[box] > OUTLINE)
        around = ndimage.maximum_filter(inside, 2 * _AROUND + 1)
        # In plage, a filament is dark only against its surroundings.
        depth = np.quantile(signal[box][around], 0.75) - np.quantile(signal[box][inside], 0.25)
        rows.append([1, *np.log([max(np.quantile(spine.at(valley), 0.75), 0.3), max(depth, 1), inside.sum()])])
    return np.reshape(rows, (-1, 4))
