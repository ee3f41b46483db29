"""How fine the fibrils of an image are, from the part of its power spectrum that has a direction."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage

from sunkit_fibril.fibrils.cleaning import whole_blocks

# The network resolves a field of fibrils whose median wavenumber is up to this, in cycles a pixel.
_RESOLVED = 0.115
_PATCH, _SMALLEST_PATCH, _MOST_PATCHES, _WAVES = 64, 24, 256, 9
# Below this wavenumber, a patch has too few rings to tell, and the image is binned.
_COARSEST = 0.075
# In standard errors, of a single ring and of their sum.
_SIGNIFICANT_RING, _SIGNIFICANT = 2.5, 8.0


def resolving_pixel(image: NDArray[np.float32], valid: NDArray[np.bool_]) -> float:
    """Return the largest pixel that resolves an image's fibrils, in its own pixels; 1 if nothing has a direction."""
    pixel, binning = 1.0, 1
    while min(image.shape) >= (_SMALLEST_PATCH if binning == 1 else 2 * _PATCH):
        if wavenumber := median_wavenumber(image, valid):
            # Patches that hold the same number of waves give the same answer at any sampling.
            side = 2 * round(_WAVES / max(wavenumber, _COARSEST) / 2)
            pixel = binning * _RESOLVED / (median_wavenumber(image, valid, side) or wavenumber)
            if wavenumber > _COARSEST:
                break
        image, binning = whole_blocks(image, 2).mean(axis=(1, 3)), 2 * binning
        valid = whole_blocks(valid, 2).min(axis=(1, 3))
    return pixel


def median_wavenumber(image: NDArray[np.float32], valid: NDArray[np.bool_], side: int = _PATCH) -> float | None:
    """
    Return the median wavenumber of the gradients that lie across the local direction, in cycles a pixel.

    Noise has no direction, so it adds nothing, whether it is white, interpolated or sharpened.
    """
    side = min(side, *image.shape)
    stride = max(side // 4, int(np.sqrt(np.count_nonzero(valid) / _MOST_PATCHES)))
    patches, whole = (sliding_window_view(each, (side, side))[::stride, ::stride] for each in (image, valid))
    patches = patches[whole.all(axis=(2, 3))]
    if not len(patches):
        return None
    window = np.outer(*[np.hanning(side).astype(np.float32)] * 2)
    spectra = fft.rfft2((patches - patches.mean(axis=(1, 2), keepdims=True)) * window).reshape(len(patches), -1)
    waves = (fft.rfftfreq(side) + 1j * fft.fftfreq(side)[:, None]).ravel()
    rings = np.arange(2, side // 2)
    # The first column of a real transform holds each wave twice.
    weights = (np.round(np.abs(waves) * side)[:, None] == rings) * np.where(waves.real > 0, 1, 0.5)[:, None]
    power = np.abs(spectra * np.abs(waves).astype(np.float32)) ** 2
    total, *parts = (power @ (weights * each[:, None]).astype(np.float32) for each in _doubled_angles(waves))
    moment = parts[0] + 1j * parts[1]
    # Each ring is compared with the direction in the others, beyond those that the window mixes into it.
    elongation = moment / (total + 1e-30) * (rings < 0.38 * side)
    others = elongation.sum(axis=1, keepdims=True) - ndimage.convolve1d(elongation, np.ones(5), mode="constant")
    # A bright region counts no more than the usual one.
    energy = total.sum(axis=1, keepdims=True)
    share = 1 / (np.maximum(energy, np.median(energy)) + 1e-30)
    aligned = (share * (moment * np.exp(-1j * np.angle(others))).real).sum(axis=0)
    overlap = max(side / stride / 2, 1) ** 2
    variance = overlap * ((share * total) ** 2).sum(axis=0) / np.pi / rings
    aligned *= ndimage.uniform_filter1d(aligned / np.sqrt(variance + 1e-30), 3) > _SIGNIFICANT_RING
    # Far below the strongest ring, power has leaked through the window, which has the directions of its own axes.
    aligned *= variance > 1e-4 * np.maximum.accumulate(variance)
    if not aligned.sum() > _SIGNIFICANT * np.sqrt(variance[aligned != 0].sum()):
        return None
    cumulative = np.append(0, np.cumsum(aligned.clip(0)))
    return float(np.interp(cumulative[-1] / 2, cumulative, np.append(rings, side // 2) - 0.5)) / side


def _doubled_angles(waves: NDArray[np.complex128]) -> NDArray[np.float64]:
    return np.array([np.ones(len(waves)), np.cos(2 * np.angle(waves)), np.sin(2 * np.angle(waves))])
