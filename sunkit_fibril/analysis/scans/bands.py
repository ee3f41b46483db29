"""Bin the planes of a scan into the few images that are traced."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from sunkit_fibril._utils.errors import SeparatePlanesError
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril.fibrils.normalise import sample_of
from sunkit_fibril.spectra.lines.setup import LineSetup

# A band spans this share of the line's FWHM, which is about the Doppler width of a fibril. Unless a window is given,
# there are this many on each side of the core. Further out, the images show the photosphere.
_BAND_WIDTH, _BANDS_A_WING = 1 / 3, 4
# This many bands from the core, fibrils are sparse, so the two wings share an image. From the next on, all share one.
_SPARSE = 2
_LOCAL_PIXELS = 65
# In a scan of no more wavelengths than this, the observer has already chosen the bands.
_FEW_PLANES = 9


class Bands(NamedTuple):
    """The images of a scan in the core and the wings."""

    #: The mean of each, in Angstrom, ascending.
    wavelengths: NDArray[np.float64]
    images: NDArray[np.float32]
    #: Whether the planes are on one intensity scale, or have been put on one, so that they make spectra.
    have_spectra: bool
    #: Which of the `images` are traced as one `layer`.
    layers: list[NDArray[np.intp]]

    def composite(self, bright: bool) -> NDArray[np.float32]:
        """Return one image that shows all fibrils: the darkest or brightest band in each pixel, over its median."""
        result = np.full(self.images.shape[1:], np.nan, np.float32)
        for image in self.images:
            level = np.median(np.abs(sample_of(image, np.isfinite(image)))) or 1.0
            (np.fmax if bright else np.fmin)(result, image / level, out=result)
        return result

    def layer(self, chosen: NDArray[np.intp], bright: bool) -> NDArray[np.float32]:
        """Return the darkest or brightest of some bands in each pixel, once they have the same local mean."""
        images = self.images[chosen]
        # Otherwise a large flow, or the Sun's rotation, would darken one wing and hide the fibrils of the other.
        images -= uniform_filter(np.nan_to_num(images - images.mean(axis=0)), _LOCAL_PIXELS, axes=(1, 2))
        return (np.fmax if bright else np.fmin).reduce(images)


def bin_planes(setup: LineSetup, *, whole_window: bool) -> Bands:
    """Read the cube once, and average its planes in bands around the line."""
    groups, layers = _group_planes(setup, whole_window)
    images = np.empty((len(groups), *setup.spectra.grid.shape), np.float32)

    def average(block: np.ndarray, _: np.ndarray | None, rows: slice) -> None:
        for image, planes in zip(images, groups, strict=True):
            part = block[planes]
            # A missing sample would shift the mean along the slope of the line, and draw a feature that is not there.
            excess, valid = part - setup.profile[planes, None].astype(np.float32), np.isfinite(part).sum(axis=0)
            mean = np.nansum(excess, axis=0) / np.where(valid > 0, valid, np.nan) + setup.profile[planes].mean()
            image[rows] = (part[0] if len(planes) == 1 else mean).reshape(-1, image.shape[1])

    have_spectra = True
    try:
        setup.map_blocks(average, "Binning")
    except SeparatePlanesError:
        # That is found only when all blocks have been read, and it does not hinder the tracing.
        have_spectra = False
        warn(
            "Each plane of the cube was scaled on its own, as pictures are. The fibrils are traced, but their "
            "velocities are NaN, and their wavelengths are only rough. Use the calibrated data, or normalise_planes."
        )
    return Bands(np.array([setup.wavelengths[planes].mean() for planes in groups]), images, have_spectra, layers)


def _group_planes(setup: LineSetup, whole_window: bool) -> tuple[list[NDArray[np.intp]], list[NDArray[np.intp]]]:
    """Return the planes of each band, counted from the start of the window, and the bands of each layer."""
    usable, line = np.flatnonzero(np.isfinite(setup.profile)), setup.usual_line
    if not usable.size:
        raise ValueError("Every plane in the window is masked or missing. Choose another window.")
    numbers = setup.wavelengths[usable]
    if is_binned := len(np.unique(numbers)) > _FEW_PLANES:
        numbers = np.round((numbers - line.centre) / (_BAND_WIDTH * line.width))
        if not whole_window and (near := np.abs(numbers) <= _BANDS_A_WING).any():
            usable, numbers = usable[near], numbers[near]
    bands = layers = np.unique(numbers)
    if is_binned and setup.line:
        layers = np.where(np.abs(bands) < _SPARSE, bands, np.abs(bands).clip(max=_SPARSE + 1))
    return [usable[numbers == band] for band in bands], [np.flatnonzero(layers == each) for each in np.unique(layers)]
