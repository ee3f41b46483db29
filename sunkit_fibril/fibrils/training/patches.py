"""Random training patches for a `PixelNetwork`. Each is a stack of contrast, valid pixels and target."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage, special
from scipy.spatial import KDTree

from sunkit_fibril.data.simulate.grounds import mottling
from sunkit_fibril.data.simulate.layers import Plane, log_uniform
from sunkit_fibril.fibrils.normalise import box_contrast, intensity_step
from sunkit_fibril.fibrils.training.scenes import beyond_edge, simulated_image
from sunkit_fibril.fibrils.training.truth import Frame
from sunkit_fibril.fibrils.working_image import near_invalid, resize

#: The side of a patch.
SIDE = 96


def fibrilnet_batch(frames: Sequence[Frame], rng: Generator) -> Plane:
    """Return patches as observed, degraded, rescaled and made up, in fixed shares, with axes (plane, patch, ...)."""
    patches = [_observed(frames, rng) for _ in range(5)]
    patches += [_degraded(frames, rng, 0.55), _degraded(frames, rng, rng.uniform(0.5, 1)), _rescaled(frames, rng)]
    patches += [patch for _ in range(2) for patch in _simulated(rng, 2)]
    return np.stack([_turn(patch, rng) for patch in patches], axis=1)


def paper_batch(frames: Sequence[Frame], rng: Generator) -> Plane:
    """Return patches that are shifted, rotated, flipped and scaled, as in the FibrilNet paper."""
    patches = []
    for _ in range(8):
        frame = _any_frame(frames, rng)
        angle = rng.uniform(0, 2 * np.pi)
        matrix = rng.uniform(0.9, 1.1) * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        planes = _crop([frame.contrast, frame.valid, frame.centre_lines], 8 * SIDE // 5, rng)
        offset = len(planes[0]) / 2 - matrix @ [SIDE / 2, SIDE / 2]
        moved = [ndimage.affine_transform(plane, matrix, offset, (SIDE, SIDE), order=1) for plane in planes]
        patches.append(_turn(np.stack(moved), rng))
    return np.stack(patches, axis=1)


def _any_frame(frames: Sequence[Frame], rng: Generator) -> Frame:
    return frames[int(rng.integers(len(frames)))]


def _crop(planes: Sequence[NDArray], side: int, rng: Generator) -> Plane:
    """Cut one random square, filled up with unknown pixels where the image is smaller. Edges get their share."""
    starts = [np.clip(rng.integers(-24, max(size - side, 0) + 25), 0, max(size - side, 0)) for size in planes[0].shape]
    square = np.zeros((len(planes), side, side), np.float32)
    for out, plane in zip(square, planes, strict=True):
        part = plane[starts[0] : starts[0] + side, starts[1] : starts[1] + side]
        out[: part.shape[0], : part.shape[1]] = part
    return square


def _turn(patch: Plane, rng: Generator) -> Plane:
    """Apply one of the eight symmetries of the pixel grid, which keep a label exact."""
    patch = np.rot90(patch, int(rng.integers(4)), axes=(1, 2))
    return patch[:, ::-1] if rng.random() < 0.5 else patch


def _observed(frames: Sequence[Frame], rng: Generator) -> Plane:
    frame = _any_frame(frames, rng)
    return _crop([frame.contrast, frame.valid, frame.centre_lines], SIDE, rng)


def _degraded(frames: Sequence[Frame], rng: Generator, severity: float) -> Plane:
    """Return an observed patch with worse seeing, more noise or both, under its own label."""
    contrast, valid, target = _observed(frames, rng)
    contrast = ndimage.gaussian_filter(contrast, severity * rng.uniform(0.3, 1.1))
    if rng.random() < severity:
        contrast += mottling((SIDE, SIDE), rng, rng.uniform(0, 0.8)) * (severity * rng.uniform(0.2, 0.9)) ** 2
    return np.stack([contrast * valid, valid, target])


def _rescaled(frames: Sequence[Frame], rng: Generator) -> Plane:
    """Return what a telescope of another size would see, labelled before noise is added."""
    frame = _any_frame(frames, rng)
    zoom = np.exp(rng.uniform(np.log(1.4), np.log(8))) if rng.random() < 0.8 else rng.uniform(0.45, 0.7)
    intensity, share = _crop([frame.intensity, frame.valid], round(SIDE * zoom), rng)
    valid = resize(share, (SIDE, SIDE), linear=True) > 0.99
    image = ndimage.gaussian_filter(resize(intensity, (SIDE, SIDE)), rng.uniform(0.2, 1.2))
    contrast = box_contrast(image, valid, 0.0)
    target = _long_crests(contrast, valid)
    noise = mottling((SIDE, SIDE), rng, rng.uniform(0, 1.0)) * rng.uniform(0, 0.8) ** 2
    contrast = contrast * rng.uniform(0.9, 1.8) + noise
    if rng.random() < 0.15:
        # A field stop, a limb or padding.
        beyond = beyond_edge(valid.shape, rng) / log_uniform(rng, 0.1, 3)
        level = contrast.std() * log_uniform(rng, 2, 60) * rng.choice([-1, -1, 1])
        contrast, target = (
            box_contrast(special.expit(beyond) * (level + contrast) - contrast, valid, 0.0),
            target * (beyond < -2),
        )
    return np.stack([contrast * valid, valid, target], dtype=np.float32)


def _long_crests(contrast: Plane, valid: NDArray[np.bool_]) -> Plane:
    """Return the centre lines of the ridges that keep their direction, by Steger's (1998) method."""
    smooth = 0.65 * ndimage.gaussian_filter(contrast, 1.1) + 0.35 * ndimage.gaussian_filter(contrast, 3)
    slope_y, slope_x = np.gradient(smooth)
    (yy, xy), xx = np.gradient(slope_y), np.gradient(slope_x, axis=1)
    elongation = (yy - xx) / 2 - 1j * xy
    concavity = np.abs(elongation) - (xx + yy) / 2
    across = np.angle(elongation) / 2
    offset = np.abs(slope_x * np.cos(across) + slope_y * np.sin(across)) / np.maximum(concavity, 1e-6)
    # Round blobs and tangles cancel out in the mean of the elongation along the crest.
    coherent = np.abs(ndimage.gaussian_filter(elongation * (smooth > 0) * (offset < 1.5), 2.5))
    band = (offset < 1.2) & (concavity > 0.045) & (contrast > 0.3) & (coherent > 0.016) & ~near_invalid(valid, 1)
    pieces, _ = ndimage.label(band, np.ones((3, 3)))
    return (np.clip(1.2 - offset, 0, 1) * band * (np.bincount(pieces.ravel())[pieces] > 24)).astype(np.float32)


def _simulated(rng: Generator, count: int) -> list[Plane]:
    """Return patches of a simulated scene."""
    image, valid, sky = simulated_image(rng)
    truth, target = sky.truth.keep_points(sky.truth["weight"] > 0), np.zeros(image.shape)
    y, x = np.mgrid[: image.shape[0], : image.shape[1]]
    _, nearest = KDTree(truth.xy).query(np.stack([x, y], -1), distance_upper_bound=1.4)
    near = nearest < len(truth.points)
    # A band 1.4 pixels wide, as the real labels are. Its soft edge keeps the centre to a fraction of a pixel.
    aside = (x[near] + 1j * y[near] - truth.points[nearest[near]]) / truth["tangent"][nearest[near]]
    target[near] = np.clip(1.2 - np.abs(aside.imag), 0, 1)
    contrast = box_contrast(image, valid, intensity_step(image))
    return [_crop([contrast, valid, target * valid], SIDE, rng) for _ in range(count)]
