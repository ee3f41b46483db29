"""The mean spectrum of each fibril and of its flanks, and the wavelengths at which it is seen."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.cube.spectra import Spectra
from sunkit_fibril.analysis._lookup import Corners
from sunkit_fibril.fibrils.editing.extraction import in_pixels
from sunkit_fibril.spectra.lines.cloud.background import Estimate
from sunkit_fibril.spectra.lines.setup import LineSetup

# The spectra are read along the fibril and its two flanks, at these multiples of its FWHM. Further out, the flanks
# would hold less of the fibril itself but more of its neighbours, and only those bias the velocity.
_ACROSS = np.array([0, -0.8, 0.8])
# A fibril is seen where its contrast is at least this share of its greatest.
_SEEN = 0.5
# Off the limb there is no background, so the divisor of a contrast is at least this share of the fibril's intensity.
_LEAST_BACKGROUND = 0.05
# The ends of the window show the photosphere if both lie this many times the line's FWHM from its centre.
_FAR_WING = 1.0
# A feature is in the photosphere if the line adds less than this share to the contrast that it has in the far wings.
_LEAST_GAIN = 0.5
# The line must add this contrast too, which is the error of a flat field. Dust on a slit draws fainter stripes.
_FLAT_FIELD_ERROR = 0.01


class MeanSpectra(NamedTuple):
    """Mean spectra as (wavelength, fibril), over the window."""

    on: NDArray[np.float32]
    #: The background, scaled to the far wings of the fibril if the scan has them.
    beside: NDArray[np.float32]
    #: The two flanks, along a first axis, each scaled in the same way.
    flanks: NDArray[np.float32]
    #: The contrast in the far wings, which that scaling has removed.
    photospheric: NDArray[np.float32]
    #: How far the wavelengths of each fibril lie above those of the window, in Angstrom.
    shifts: NDArray[np.float64]
    bright: bool

    @property
    def contrast(self) -> np.ndarray:
        """Return the depth of each fibril over its background, or its height if it is bright."""
        background = np.maximum(self.beside, _LEAST_BACKGROUND * np.fmax.reduce(self.on))
        return (self.on - self.beside) * (1 if self.bright else -1) / np.where(background > 0, background, np.nan)

    @property
    def chromospheric(self) -> NDArray[np.bool_]:
        """Whether each feature is made by the line, unlike a lane in the photosphere or a stripe of the instrument."""
        return np.fmax.reduce(self.contrast) > _FLAT_FIELD_ERROR + _LEAST_GAIN * np.maximum(self.photospheric, 0)


def read_profiles(
    setup: LineSetup, curves: Curves, bright: bool, step: float, estimate: Estimate | None = None
) -> MeanSpectra:
    """
    Read the spectra of all the curves in one pass over the cube.

    ``step`` is the working pixel, in arcsec. The background is the ``estimate``, or else the mean of the flanks.
    """
    grid, count = setup.spectra.grid, len(curves)
    curves = in_pixels(curves, grid)
    widths = np.fmax(curves["width"], 2 * step)
    normal = grid.pixel_steps(1j * curves["tangent"] * widths)
    x, y = curves.xy.T[:, None] + normal[:, None] * _ACROSS[:, None]
    corners = Corners.around(x.ravel(), y.ravel(), grid.shape)
    lines = np.broadcast_to((count * np.arange(len(_ACROSS))[:, None] + curves.owners).ravel(), (4, x.size))
    pixels = corners.rows * grid.shape[1] + corners.columns
    shape = (grid.shape[0] * grid.shape[1], count * len(_ACROSS))
    weights = sparse.csr_array((corners.weights.ravel(), (pixels.ravel(), lines.ravel())), shape)

    def add_up(spectra: Spectra, rows: slice) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        part = weights[rows.start * grid.shape[1] : rows.stop * grid.shape[1]]
        met, block = np.unique(part.indices), setup.clean(spectra.read(rows), setup.band)
        block = np.vstack([block, estimate.under(setup, block, rows)]) if estimate else block
        valid = np.isfinite(block)
        return met, (np.array([np.where(valid, block, 0), valid]).reshape(-1, len(block.T)) @ part[:, met]).astype("f4")

    sums = np.zeros(((4 if estimate else 2) * len(setup.wavelengths), shape[1]))
    for met, totals in setup.spectra.map_blocks(add_up, "Reading the fibrils' spectra"):
        sums[:, met] += totals
    total, valid = sums.reshape(2, -1, len(setup.wavelengths), len(_ACROSS), count)
    means = (total / np.where(2 * valid > curves.sizes, valid, np.nan)).astype(np.float32)
    shifts = np.zeros(count) if setup.shifts is None else curves.mean(curves.at(setup.shifts))
    on, left, right = means[0].swapaxes(0, 1)
    # At the edge of the data, one flank serves.
    beside = (np.fmin(left, right) + np.fmax(left, right)) / 2
    ratio = _far_wing_ratio(setup, on, beside, bright)
    flanks = np.array([each * _far_wing_ratio(setup, on, each, bright) for each in (left, right)])
    beside = means[1, :, 0] if estimate else beside * ratio
    return MeanSpectra(on, beside, flanks, (ratio - 1) * (1 if bright else -1), shifts, bright)


def _far_wing_ratio(setup: LineSetup, on: np.ndarray, beside: np.ndarray, bright: bool) -> NDArray[np.float32]:
    """Return the brightness of the photosphere under each fibril over that under its flanks, or 1 if it is not seen."""
    line = setup.usual_line
    offsets = (setup.wavelengths - line.centre) / line.width
    if setup.line is None or line.sign > 0 or min(-offsets[0], offsets[-1]) < _FAR_WING:
        return np.ones(on.shape[1], np.float32)
    ratios = []
    for end in offsets[[0, -1]]:
        outer = offsets / end > 0.85
        above, below = np.where(np.isfinite(on + beside), [on, beside], 0)[:, outer].sum(axis=1)
        ratios.append(above / np.where(below > 0, below, np.nan))
    # A fast fibril reaches one end of the window, so the end that it changes less is taken.
    return np.nan_to_num((np.fmin if bright else np.fmax)(*ratios), nan=1)


def wavelengths_seen(wavelengths: NDArray[np.float64], contrast: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the wavelength of each fibril's greatest contrast, and the first and the last at which it is seen."""
    contrast = np.fmax(contrast, 0)
    seen = contrast >= _SEEN * contrast.max(axis=0)
    planes = [contrast.argmax(axis=0), seen.argmax(axis=0), len(seen) - 1 - seen[::-1].argmax(axis=0)]
    return wavelengths[planes]
