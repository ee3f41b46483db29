"""Find and undo the displacements between the planes of a scan, which a tunable filter takes one after another."""

from collections.abc import Sequence
from copy import copy

import numpy as np
from ndcube import NDCube
from scipy import fft

from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.cube.fill import INFER_FILL_KEY
from sunkit_fibril._world.cube.output import assemble, in_order_of
from sunkit_fibril._world.cube.spectra import ALIGNED_KEY, Spectra, unpack_cube
from sunkit_fibril._world.registration import Match, Motion, Plane, Points, Structure, follow, middle_of, register, warp

# The sides of the middle parts that are looked at: for a suspicion, to confirm it, and to measure every plane.
_GLANCE_SIDE, _CONFIRM_SIDE, _MEASURED_SIDE = 64, 128, 1024
# Structures lean and flow, which displaces neighbouring planes a little. A fault exceeds this many pixels and errors.
_MIN_STEP, _MIN_ERRORS = 0.35, 8
_MOST_SUSPECTS = 2


def without_plane_shifts(cube: NDCube, spectra: Spectra | None = None) -> NDCube:
    """Return the cube itself, unless its planes are clearly displaced. Then shift them back, and say so."""
    spectra = spectra or unpack_cube(cube)
    if spectra.plane_shift is not None or min(spectra.grid.shape) < _GLANCE_SIDE or not _has_shifts(spectra):
        return cube
    aligned = moved_back(cube, spectra, plane_motions(spectra, turn=False)[0])
    warn(
        f"The planes of the cube were displaced by up to {aligned.meta[ALIGNED_KEY]:.1f} pixels, and have been shifted "
        "back. Use align_cube to keep the aligned cube, or align=False to leave the planes as they are."
    )
    return aligned


def middle_planes(spectra: Spectra, side: int) -> Plane:
    """Return up to ``side`` rows and columns about the middle of each plane."""
    rows, columns = (slice(margin := max(size - side, 0) // 2, size - margin) for size in spectra.grid.shape)
    return spectra.read(rows).reshape(len(spectra.wavelengths), -1, spectra.grid.shape[1])[:, :, columns]


def plane_motions(spectra: Spectra, *, turn: bool) -> tuple[list[Motion], list[Match | None]]:
    """Return each plane's motion against the median plane, so that the coordinates stay true, and its match."""
    matches = list(follow(middle_planes(spectra, _MEASURED_SIDE), turn=turn))
    found = [match for match in matches if match]
    steps = np.diff([(match.motion.shift, np.angle(match.motion.factor)) for match in found], axis=0, prepend=0)
    # Where planes have little in common, the errors of the steps would add up to a drift.
    steps[np.abs(steps) < [(3 * match.errors[:2].max(), 3 * match.errors[2]) for match in found]] = 0
    shifts, angles = (each - np.median(each.real) - 1j * np.median(each.imag) for each in np.cumsum(steps, axis=0).T)
    motions = map(Motion, shifts, np.exp(1j * angles))
    return [next(motions) if match else Motion() for match in matches], matches


def moved_back(
    cube: NDCube, spectra: Spectra, motions: Sequence[Motion], distortions: Sequence[Points] | None = None
) -> NDCube:
    """Return the cube with the motion of each plane undone. A large cube is computed only as it is read."""
    height, width = spectra.grid.shape
    middle = middle_of(spectra.grid.shape)

    def compute(rows: slice) -> np.ndarray:
        offsets = np.add.outer(1j * np.arange(rows.start, rows.stop), np.arange(width) - middle)
        first, stop = max(rows.start - margin, 0), min(rows.stop + margin, height)
        planes = spectra.read(slice(first, stop)).reshape(len(motions), -1, width)
        for index, (plane, motion) in enumerate(zip(planes, motions, strict=True)):
            places = motion(offsets if distortions is None else offsets + distortions[index][rows])
            plane[: len(offsets)] = warp(plane, places + middle - 1j * first - middle_of(plane.shape))
        return planes[:, : len(offsets)].reshape(len(motions), -1)

    largest = max(abs(motion.shift) + abs((motion.factor - 1) * middle) for motion in motions)
    margin = int(largest + (0 if distortions is None else np.abs(distortions).max())) + 3
    data = assemble(compute, (len(motions), height, width), lazy=spectra.is_lazy)
    aligned = in_order_of(cube, spectra, data, np.zeros(1, bool), cube.unit)
    aligned.uncertainty = cube.uncertainty
    aligned.meta = copy(cube.meta or {})
    aligned.meta.update({ALIGNED_KEY: float(largest), INFER_FILL_KEY: False})
    return aligned


def _has_shifts(spectra: Spectra) -> bool:
    """Look quickly for neighbouring planes whose correlation peaks off centre, and register only those."""
    planes = middle_planes(spectra, _GLANCE_SIDE)[:, :_GLANCE_SIDE, :_GLANCE_SIDE]
    slopes = np.nan_to_num(np.diff(planes)[:, 1:] + 1j * np.diff(planes, axis=1)[:, :, 1:], posinf=0, neginf=0)
    waves, axis = fft.fft2(slopes / (np.abs(slopes) + 1e-30), planes.shape[1:]), fft.fftfreq(_GLANCE_SIDE) ** 2
    peaks = fft.ifft2(waves[1:] * waves[:-1].conj() * np.exp(-20 * np.add.outer(axis, axis, dtype=np.float32))).real
    highest, centre = peaks.max(axis=(1, 2)), peaks[:, 0, 0]
    # The vertex of the parabola through the centre and its two neighbours, along each axis.
    after, before = np.array([peaks[:, 0, [1, -1]], peaks[:, [1, -1], 0]]).T
    offset = np.hypot(*(after - before).T / (2 * np.abs(2 * centre - (after + before).T) + 1e-30))
    clear = highest > 4.5 * peaks.std(axis=(1, 2))
    suspicion = clear * highest * np.where(highest > centre, 1, offset * (offset > _MIN_STEP / 2))
    suspects = np.argsort(-suspicion)[: min(np.count_nonzero(suspicion), _MOST_SUSPECTS)]
    planes = middle_planes(spectra, _CONFIRM_SIDE) if suspects.size else planes
    matches = (register(Structure.of(planes[index + 1]), Structure.of(planes[index]), turn=False) for index in suspects)
    return any(
        match and abs(match.motion.shift) > max(_MIN_STEP, _MIN_ERRORS * match.errors.max()) for match in matches
    )
