"""Hold the frames of a series, or the planes of a scan, still."""

from collections.abc import Iterable, Sequence

import numpy as np
from ndcube import NDCube
from scipy import ndimage
from sunpy.map import GenericMap, MapSequence

from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.cube.plane_shifts import middle_planes, moved_back, plane_motions
from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import values_of
from sunkit_fibril._world.registration import (
    Match,
    Motion,
    Plane,
    Points,
    distortion,
    follow,
    middle_of,
    offsets_of,
    warp,
)
from sunkit_fibril._world.repoint import at_epoch_of, map_on
from sunkit_fibril.analysis.tracking.frames import as_frames, frame_grids, image_of

# The headers are asked where pixels lie at this many places along each axis.
_MESH = 65
# The distortion of a frame is measured against the mean of those up to this many places from it.
_NEIGHBOURS = 3


def align_frames(maps: MapSequence | Iterable[GenericMap], *, destretch: bool = False) -> MapSequence:
    """
    Return a series in which the Sun stands still: solar rotation, drift, jitter and field rotation are removed.

    Parameters
    ----------
    maps : `~sunpy.map.MapSequence`, `~sunkit_fibril.analysis.FrameSeries` or list of Maps
        Images of one field at one wavelength, in order of time. Each must resemble the one before it.
    destretch : bool, optional
        Also remove the distortion by the seeing. This damps real motions that are as fast and as wide as the seeing's.

    Returns
    -------
    `~sunpy.map.MapSequence`
        The frames on the pixels and coordinates of the first, with their own dates, and NaN where they have no data.
        Each header records what was removed; see :ref:`alignment`. A frame that matches no other, as under a cloud,
        is moved like the one before it, with a warning.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> series = sf.data.simulate_sequence(frames=3, shape=(128, 128), layout="canopy")
    >>> aligned = sf.align_frames(series.maps)
    >>> bool(abs(aligned[2].meta["algn_dx"] - series.shifts[2, 0].value) < 0.05)
    True
    """
    frames = as_frames(maps, "maps")
    grids = frame_grids(frames, "maps")
    home, offsets = grids[0], offsets_of(grids[0].shape)
    meshes = [_predicted(home, grid) for grid in grids]

    def moved(index: int, places: Points) -> Plane:
        return warp(values_of(image_of(frames[index])), _through(meshes[index], places, home.shape))

    images = (
        values_of(image_of(frames[index])) if mesh is None else moved(index, offsets)
        for index, mesh in enumerate(meshes)
    )
    matches, motions = list(follow(images)), [Motion()]
    for match in matches[1:]:
        motions.append(match.motion if match else motions[-1])
    _report_unmatched(matches, "frames", "moved like the one before")
    planes = [moved(index, motion(offsets)) for index, motion in enumerate(motions)]
    if destretch:
        planes = [moved(index, motions[index](offsets + flow)) for index, flow in enumerate(_distortions(planes))]
    aligned = []
    for index, (plane, motion) in enumerate(zip(planes, motions, strict=True)):
        west, north = home.pixel_matrix @ [motion.shift.real, motion.shift.imag]
        roll = np.angle(motion.factor, deg=True) * np.sign(np.linalg.det(home.pixel_matrix))
        record = {"ALGN_DX": float(west), "ALGN_DY": float(north), "ALGN_ROL": float(roll)}
        record |= {"ALIGNED": matches[index] is not None, "DESTRECH": destretch}
        aligned.append(map_on(at_epoch_of(home, grids[index]), image_of(frames[index]), plane, record))
    return MapSequence(aligned, sortby=None)


def align_cube(cube: NDCube, *, destretch: bool = False) -> NDCube:
    """
    Return a scan whose planes lie on each other: the drift and the field rotation during the scan are removed.

    Parameters
    ----------
    cube : `~ndcube.NDCube`
        A scan from a tunable filter. Each plane must resemble its neighbour in wavelength.
    destretch : bool, optional
        Also remove the distortion by the seeing. This needs closely spaced wavelengths, and the whole cube in memory.

    Returns
    -------
    `~ndcube.NDCube`
        The same coordinates, with each plane moved to the median place, and NaN where it has no data. In order of
        wavelength, ``meta["plane_shifts"]`` holds the (x, y) pixels and ``meta["plane_rolls"]`` the degrees that were
        removed. A plane that matches no other is left where it is, with a warning.

    Examples
    --------
    >>> import astropy.units as u
    >>> import numpy as np
    >>> import sunkit_fibril as sf
    >>> image = sf.data.simulate_fibrils(shape=(96, 96)).image
    >>> planes = [image.data, np.roll(image.data, 2, axis=1), image.data]
    >>> cube = sf.make_cube(np.array(planes), [6562, 6563, 6564] * u.AA, scale=0.1 * u.arcsec / u.pix)
    >>> round(sf.align_cube(cube).meta["plane_shifts"][1][0])
    2
    """
    spectra = unpack_cube(cube)
    (motions, matches), flows = plane_motions(spectra, turn=True), None
    _report_unmatched(matches, "planes", "left in place")
    if destretch:
        still = unpack_cube(moved_back(cube, spectra, motions))
        flows = list(_distortions(middle_planes(still, max(spectra.grid.shape))))
    aligned = moved_back(cube, spectra, motions, flows)
    aligned.meta["plane_shifts"] = [(motion.shift.real, motion.shift.imag) for motion in motions]
    aligned.meta["plane_rolls"] = [float(np.angle(motion.factor, deg=True)) for motion in motions]
    return aligned


def _predicted(home: SkyGrid, grid: SkyGrid) -> Points | None:
    """Return where the headers put a mesh of the pixels of ``home`` in ``grid``; `None` if on those same pixels."""
    y, x = np.mgrid[0 : home.shape[0] - 1 : _MESH * 1j, 0 : home.shape[1] - 1 : _MESH * 1j]
    there = grid.to_pixels(home.carry(home.to_sky(x, y), grid))
    moves = there[0] + 1j * there[1] - middle_of(grid.shape) - (x + 1j * y - middle_of(home.shape))
    return None if grid.shape == home.shape and np.abs(moves).max() < 0.05 else moves


def _through(mesh: Points | None, offsets: Points, shape: tuple[int, int]) -> Points:
    if mesh is None:
        return offsets
    places = [
        (axis / max(side - 1, 1) + 0.5) * (_MESH - 1)
        for axis, side in zip((offsets.imag, offsets.real), shape, strict=True)
    ]
    return offsets + ndimage.map_coordinates(mesh, places, order=1, mode="nearest")


def _distortions(planes: Sequence[Plane] | Plane) -> Iterable[Points]:
    """Yield the distortion of each plane. The seeing's averages out in the mean of its neighbours."""
    for index, plane in enumerate(planes):
        nearby = np.ma.masked_invalid(planes[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1])
        yield distortion(plane, nearby.mean(axis=0).filled(np.nan).astype(np.float32))


def _report_unmatched(matches: list[Match | None], what: str, treatment: str) -> None:
    lost = [index for index, match in enumerate(matches) if match is None]
    if lost and len(lost) == len(matches) - 1:
        raise ValueError(f"No two of the {what} are alike beyond chance; check that they show the same field.")
    if lost:
        warn(f"The {what} {lost}, counted from 0, match no earlier one. Each was {treatment}.")
