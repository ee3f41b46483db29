"""The reasons why a pixel has no result."""

import enum

import numpy as np

#: The type of a ``status`` Map, which has room for 15 flags. FITS has no unsigned type of this size.
STATUS_TYPE = np.int16


class FitStatus(enum.IntFlag):
    """
    The bits of a ``status`` Map. A good pixel has none of them.

    Examples
    --------
    >>> from sunkit_fibril import FitStatus
    >>> FitStatus(24).name
    'OUTSIDE_WINDOW|DEGENERATE'
    """

    MASKED = 1
    """Every sample in the window is masked, not finite, or a fill value."""
    TOO_FEW_POINTS = 2
    """Too few samples are left. A fit needs one more than it has parameters, and `measure_line` needs three."""
    NOT_CONVERGED = 4
    """The fit did not converge."""
    OUTSIDE_WINDOW = 8
    """The centre of the line, or of the cloud, lies outside the wavelengths used."""
    DEGENERATE = 16
    """The data do not determine the parameters. For a cloud, optical depth and source function are not separable."""
    NO_LINE = 32
    """No line stands out from the noise. For a cloud, the contrast with the background is too low."""
    POOR_FIT = 64
    """The model does not describe the profile: the residuals are large, and are not noise, or a cloud is too broad."""
    REVERSED = 128
    """The core is reversed, so the line has two minima or two peaks. Use ``fit_line(cube, model="reversal")``."""
