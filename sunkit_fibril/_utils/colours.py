"""Colour maps for masks, and for angles, which must look the same at both ends."""

import matplotlib as mpl
import numpy as np
from matplotlib.colors import ListedColormap

_PHASES = 2 * np.pi * (np.arange(180)[:, np.newaxis] / 180 - np.array([0, 1 / 3, 2 / 3]))
# Without some green, the blues and purples would be much darker than the rest.
_FLOORS = np.array([0.1, 0.33, 0.1])

#: For masks: clear where they are 0, and a red that shows on any grey image where they are 1.
MASK = ListedColormap([(1, 1, 1, 0), (1, 0.23, 0.19, 1)], "fibril_mask")

#: For orientations from 0 to 180 deg. Every hue is bright enough to show as a thin line on a dark image.
ORIENTATION = ListedColormap(_FLOORS + (1 - _FLOORS) * np.cos(_PHASES / 2) ** 2, "fibril_orientation")

#: For shear from -90 to 90 deg: light where there is none, blue below zero and red above.
SHEAR = mpl.colormaps["twilight_shifted"].with_extremes(bad="0.55")
