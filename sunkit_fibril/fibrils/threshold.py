"""The threshold-based tracer with skeletonisation (steps 1 and 2 of Jiang et al. 2021), in our own design."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# These match the labels of the GST training frames best: the contrast at which a pixel is half in the thick
# mask, the softness of that threshold, the slope left beyond it, and the least strength of the mask's skeleton.
_CONTRAST = 0.58
_SOFTNESS = 0.45
_SLOPE = 0.12
_STRENGTH = 1.04
# The weight of each erosion. Ridges wider than twice their number have no skeleton.
_EROSIONS = (1.0, 1.0, 1.0, 1.0, 0.6, 0.6)
_CROSS = ndimage.generate_binary_structure(2, 1)
_BLUR = np.outer([1, 4, 1], [1, 4, 1]) / 36


def threshold_skeleton(contrast: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return the crests of dark ridges: Lantuejoul's grey-level skeleton of the softly thresholded image."""
    mask = ndimage.correlate(np.tanh((contrast - _CONTRAST) / _SOFTNESS) + _SLOPE * contrast.clip(-1, 4), _BLUR)
    strength = np.zeros_like(mask)
    for weight in _EROSIONS:
        eroded = ndimage.grey_erosion(mask, footprint=_CROSS)
        strength += weight * (mask - ndimage.grey_dilation(eroded, footprint=_CROSS))
        mask = eroded
    return strength > _STRENGTH
