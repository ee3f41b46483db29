"""The potential field of a line-of-sight magnetogram, by the Fourier method."""

from dataclasses import dataclass

import astropy.units as u
import numpy as np
from matplotlib.colors import CenteredNorm
from numpy.typing import NDArray
from scipy import fft
from sunpy.map import GenericMap

from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import values_of
from sunkit_fibril._world.planes import accepts_planes
from sunkit_fibril.analysis._lookup import gauss_per_unit

# Heliocentric degrees from the middle of a patch to its corners, beyond which a plane is no model of it.
_MAX_EXTENT = 20
# At this height, in pixels, the field of one pixel is smooth enough to sample without aliasing.
_SMOOTH_HEIGHT = 3
_STRIP = 16


@dataclass(frozen=True)
class _TangentPlane:
    """The plane that touches the Sun at a patch, in arcsec along west, north and the line of sight."""

    normal: NDArray[np.float64]
    #: The step of a column, and the step of a row.
    steps: NDArray[np.float64]


@accepts_planes
def potential_field(
    b_los: GenericMap, *, height: u.Quantity = 0 * u.km, max_angle: u.Quantity = 30 * u.deg
) -> tuple[GenericMap, GenericMap]:
    """
    Return the plane-of-sky components of the current-free field that fits a line-of-sight magnetogram.

    The surface is taken to be the plane that touches the Sun at the middle of the magnetogram. Flux outside the
    magnetogram is taken to be zero, so it should hold the whole active region with a margin.

    Parameters
    ----------
    b_los : `~sunpy.map.GenericMap`
        A cut-out of a helioprojective magnetogram, with its pointing and unit, positive towards the observer.
        Missing pixels count as free of flux, and are NaN in the result.
    height : `~astropy.units.Quantity`, optional
        The height above the photosphere at which to compute the field, along the line of sight of each pixel.
    max_angle : `~astropy.units.Quantity`, optional
        The greatest heliocentric angle between the middle of the magnetogram and disk centre.

    Returns
    -------
    b_west, b_north : `~sunpy.map.GenericMap`
        In gauss, on the grid of ``b_los``, ready for `shear_angle`.

    Examples
    --------
    >>> from sunkit_fibril.data import simulate_fibrils
    >>> *_, b_los = simulate_fibrils(shape=(96, 96)).magnetic_field()
    >>> b_west, b_north = potential_field(b_los)
    >>> bool(b_west.data[48, 56] > 0 > b_west.data[48, 40])  # away from the spot
    True
    """
    scale = gauss_per_unit(b_los, "b_los")
    grid = SkyGrid.from_map(b_los, name="b_los")
    metres = positive_value(height, u.m, "height", allow_zero=True)
    plane = _tangent_plane(grid, positive_value(max_angle, u.deg, "max_angle"))
    field = values_of(b_los).astype(np.float32, copy=False)
    missing = np.isnan(field)
    if missing.all():
        raise ValueError("b_los has no valid pixels: all are NaN or masked. Check the file or the cut.")
    field[missing] = 0
    field *= scale

    arcsec = (metres / grid.observer_distance * u.rad).to_value(u.arcsec)
    west, north = components = _transverse(field, plane, arcsec)
    np.copyto(components, np.nan, where=missing)
    limit = float(np.sqrt(np.nanmax(np.einsum("kij,kij->ij", components, components)))) or 1.0
    b_west, b_north = (
        grid.to_map(
            part,
            name=f"Potential field, {name}",
            unit=u.G,
            cmap="RdBu_r",
            norm=CenteredNorm(0, limit),
            provenance={"HEIGHT": metres / 1e3},
        )
        for name, part in (("west", west), ("north", north))
    )
    return b_west, b_north


def _tangent_plane(grid: SkyGrid, max_angle: float) -> _TangentPlane:
    if not grid.has_pointing:
        raise ValueError(
            "b_los has no pointing, so its inclination to the line of sight is unknown. "
            "Give it one with make_map(array, scale=..., center=..., date=...)."
        )
    last_row, last_column = np.subtract(grid.shape, 1)
    # The middle of the patch, then its corners.
    disk = grid.to_sky(last_column * np.array([0.5, 0, 1, 0, 1]), last_row * np.array([0.5, 0, 0, 1, 1]))
    disk /= grid.solar_radius
    normals = np.array([disk.real, disk.imag, np.sqrt(np.clip(1 - np.abs(disk) ** 2, 0, None))]).T
    slant = np.degrees(np.arccos(normals[0, 2]))
    if slant > max_angle or abs(disk[0]) >= 1:
        raise ValueError(
            f"b_los is {slant:.0f} deg from disk centre, over max_angle = {max_angle:g} deg: there the line-of-sight "
            "field no longer fixes the potential field. Use a day nearer the central meridian, or a vector magnetogram."
        )
    if np.abs(disk).max() >= 1 or (normals @ normals[0]).min() < np.cos(np.radians(_MAX_EXTENT)):
        raise ValueError(
            f"b_los reaches more than {_MAX_EXTENT} deg over the Sun from its middle, too far to treat it as flat. "
            "Cut out the active region with b_los.submap(...)."
        )
    depths = -normals[0, :2] @ grid.pixel_matrix / normals[0, 2]
    return _TangentPlane(normals[0], np.vstack([grid.pixel_matrix, depths]).T)


def _transverse(field: NDArray[np.float32], plane: _TangentPlane, height: float) -> NDArray[np.float32]:
    """
    Return the west and north components at ``height``.

    A plain Fourier solution is periodic, and the copies of the patch bend the field. So the long-range part, which
    is the field a little higher up, is convolved with its exact kernel. Only the short-range rest is periodic.
    """
    rows, columns = field.shape
    tall, wide = (fft.next_fast_len(2 * length, real=True) for length in field.shape)
    near = height / plane.normal[2]
    far = near + _SMOOTH_HEIGHT * np.linalg.norm(plane.steps, axis=1).max() / plane.normal[2]
    # The kernels are made a few rows at a time, and transformed in place, to bound the memory.
    strips = [slice(start, start + _STRIP) for start in range(0, tall, _STRIP)]
    transfer, up = np.empty((2, tall, wide // 2 + 1), np.complex64), fft.fftfreq(tall)
    for strip in strips:
        transfer[:, strip] = fft.rfft(_long_range(fft.fftfreq(wide, 1 / wide), tall * up[strip], plane, far))
    transfer, spectrum = fft.fft(transfer, axis=1, overwrite_x=True), fft.fft(fft.rfft(field, wide), tall, axis=0)
    for strip in strips:
        transfer[:, strip] += _short_range(fft.rfftfreq(wide), up[strip], plane, near, far)
        transfer[:, strip] *= spectrum[strip]
    del spectrum
    return np.array(
        [fft.irfft(fft.ifft(part, axis=0, overwrite_x=True)[:rows], wide)[:, :columns] for part in transfer]
    )


def _on_grid(along_row: NDArray, up_column: NDArray, steps: NDArray) -> NDArray[np.float32]:
    """Return the three components of ``along_row * steps[0] + up_column * steps[1]`` as images."""
    x, y = np.meshgrid(along_row.astype(np.float32), up_column.astype(np.float32), sparse=True)
    return np.array([float(column) * x + float(row) * y for column, row in steps.T])


def _short_range(along_row: NDArray, up_column: NDArray, plane: _TangentPlane, near: float, far: float) -> NDArray:
    """Return the transfer functions to the transverse field at ``near``, less those to the field at ``far``."""
    wave = _on_grid(along_row, up_column, 2 * np.pi * np.linalg.pinv(plane.steps).T)
    # A mode exp(i k.r - |k| z) of the potential has its field along this vector.
    along = np.multiply.outer(plane.normal.astype(np.float32), np.linalg.norm(wave, axis=0)) - 1j * wave
    line_of_sight = along[2]
    # NumPy's exponential of complex numbers takes twice as long as these real functions.
    phases, decays = (
        np.multiply.outer(np.array([-near, -far], np.float32), part)
        for part in (line_of_sight.imag, line_of_sight.real)
    )
    at_near, at_far = np.exp(decays) * (np.cos(phases) + 1j * np.sin(phases))
    line_of_sight[line_of_sight.real == 0] = 1
    return along[:2] * ((at_near - at_far) / line_of_sight)


def _long_range(x: NDArray, y: NDArray, plane: _TangentPlane, far: float) -> NDArray[np.float32]:
    """
    Return the transverse field ``x`` columns and ``y`` rows from one pixel, and ``far`` along the line of sight.

    Its potential is (z / r + mu) / (r + r_los) / (2 pi), which is 1 / (2 pi r) at disk centre.
    """
    west, north, depth = _on_grid(x, y, plane.steps)
    normal, area = plane.normal.tolist(), float(np.linalg.norm(np.cross(*plane.steps)))
    depth += float(far)
    z = float(far) * normal[2]
    r = np.sqrt(west**2 + north**2 + depth**2)
    common = area / (2 * np.pi) / (r * (r + depth))
    radial = (z / r + normal[2]) / (r + depth) + z / r**2
    return np.array([common * (radial * offset - tilt) for offset, tilt in ((west, normal[0]), (north, normal[1]))])
