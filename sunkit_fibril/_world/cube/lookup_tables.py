"""Cubes whose coordinates are in a -TAB lookup table, as those of the SST's SOLARNET pipeline are."""

import re
from collections import defaultdict
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from sunkit_fibril._utils.warnings import FILTERS_LOCK
from sunkit_fibril._world.cube.wcs import fit_sky, spectral_wcs, tangent_plane
from sunkit_fibril._world.headers.cards import Cards, number, text
from sunkit_fibril._world.wcs import WrappedWCS, build_wcs, key_axes, renumber


class ScanSeriesWCS(WrappedWCS):
    """A WCS for each scan of a series, since each has its own pointing, wavelengths and time."""

    def __init__(self, scans: list[Any], axis: int, times: np.ndarray) -> None:
        super().__init__(scans[0])
        self._scans, self._axis, self._times = scans, axis, times

    @property
    def axis_correlation_matrix(self) -> np.ndarray:
        """Which world axes depend on which pixel axes."""
        matrix = np.array(self.wrapped.axis_correlation_matrix)
        matrix[:, self._axis] = ["stokes" not in (kind or "") for kind in self.world_axis_physical_types]
        return matrix

    def pixel_to_world_values(self, *pixel_arrays: Any) -> Any:
        """Convert pixel coordinates to world coordinates."""
        pixels = np.broadcast_arrays(*pixel_arrays)
        numbers = np.clip(np.round(np.nan_to_num(pixels[self._axis])), 0, len(self._scans) - 1)
        return self._by_scan("pixel_to_world_values", pixels, numbers)

    def world_to_pixel_values(self, *world_arrays: Any) -> Any:
        """Convert world coordinates to pixel coordinates, in the scan nearest in time."""
        world = np.broadcast_arrays(*world_arrays)
        numbers = np.searchsorted((self._times[1:] + self._times[:-1]) / 2, world[self._axis])
        return self._by_scan("world_to_pixel_values", world, numbers)

    def _by_scan(self, method: str, inputs: Any, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        outputs = np.empty((len(inputs), *np.shape(numbers)))
        for scan in np.unique(numbers):
            chosen = numbers == scan
            outputs[:, chosen] = getattr(self._scans[int(scan)], method)(*(values[chosen] for values in inputs))
        return tuple(outputs)


def tabulated_wcs(
    table: WCS, cards: Cards, spectral: int, sky: list[int], wavelengths: np.ndarray | None, *, in_air: bool
) -> Any:
    """
    Return a WCS without tables, in which the -TAB axes of ``cards`` give what ``table`` does.

    Axes are numbered as in FITS. The table is only ever evaluated: it cannot be pickled, and ``sub`` crashes on it.
    """
    lengths = {axis: cards[f"NAXIS{axis}"] for axis in range(1, table.naxis + 1)}
    series = next((axis for axis in lengths if axis not in (spectral, *sky) and is_tabulated(cards, axis)), None)

    tunings, count = np.arange(lengths[spectral]), lengths[series] if series else 1
    times = np.zeros(count)
    if series:
        times[:] = [
            look_up(table, series, {series: scan, spectral: tunings}).mean().to_value(u.s) for scan in range(count)
        ]
    cadence = np.ptp(times) / max(count - 1, 1) or 1.0
    replaced = {axis for axis in lengths if is_tabulated(cards, axis)}
    scans = []
    for scan in range(count):
        header = {key: value for key, value in cards.items() if not replaced & set(key_axes(key))}
        if replaced & set(sky):
            header |= renumber(tabulated_sky(table, sky, {series: scan}), {1: sky[0], 2: sky[1]})
        if series:
            header |= {f"CTYPE{series}": text(cards, f"CTYPE{series}")[:4].rstrip("-"), f"CUNIT{series}": "s"}
            header |= {f"CRPIX{series}": scan + 1.0, f"CRVAL{series}": times[scan], f"CDELT{series}": cadence}
        if (own := wavelengths) is None:
            own = look_up(table, spectral, {series: scan, spectral: tunings}).to_value(u.AA, u.spectral())
        scans.append(spectral_wcs(header, own, axis=spectral, in_air=in_air))
    return ScanSeriesWCS(scans, series - 1, times) if series else scans[0]


def look_up(table: WCS, axis: int, pixels: dict[Any, Any]) -> u.Quantity:
    """Return one axis's coordinate at ``pixels``, by FITS axis. Others are 0, or the middle if they are on the sky."""
    on_sky = table.wcs.lng, table.wcs.lat
    places = [
        pixels.get(each + 1, (length - 1) / 2 * (each in on_sky)) for each, length in enumerate(table.pixel_shape)
    ]
    return table.pixel_to_world_values(*np.broadcast_arrays(*places))[axis - 1] * table.wcs.cunit[axis - 1]


def tabulated_sky(table: WCS, sky: list[int], pixels: dict[Any, Any]) -> Cards:
    """Return the cards of the linear WCS that best fits the image at ``pixels``."""
    mesh = np.reshape(np.meshgrid(*(np.linspace(0, table.pixel_shape[axis - 1] - 1, 3) for axis in sky)), (2, -1))
    degrees = np.array(
        [look_up(table, axis, pixels | dict(zip(sky, mesh, strict=True))).to_value(u.deg) for axis in sky]
    )
    return fit_sky(mesh, degrees, tangent_plane(degrees))[0]


def is_tabulated(cards: Cards, axis: int) -> bool:
    """Tell whether the coordinates of a FITS axis are in a table."""
    return text(cards, f"CTYPE{axis}").endswith("-TAB")


def table_wcs(cards: Cards, hdus: fits.HDUList) -> WCS:
    """Return the WCS of the file, having checked all that its tables need, since wcslib aborts the process."""
    users = defaultdict(list)
    for axis in range(1, cards["NAXIS"] + 1):
        if is_tabulated(cards, axis):
            users[text(cards, f"PS{axis}_0"), text(cards, f"PS{axis}_1")].append(axis)
    header = {key: value for key, value in cards.items() if not re.fullmatch(r"P[SV]\d_\d+", key)}
    columns = {}
    for (extension, name), axes in users.items():
        values = _column(hdus, extension, name)
        # N coordinates need N + 1 axes, but IDL drops the last ones if their length is 1.
        values = values.reshape(-1, 1) if len(axes) == 1 else values[(None,) * (len(axes) + 1 - values.ndim)]
        places = [number(cards, f"PV{axis}_3", 1) for axis in axes]
        if values.shape[len(axes) :] != (len(axes),) or sorted(places) != list(range(1, len(axes) + 1)):
            raise ValueError(f"its table {name}, of shape {values.shape}, does not fit axes {axes}")
        columns[coordinates := f"VALUES{axes[0]}"] = values[None]
        for axis, place in zip(axes, map(int, places), strict=True):
            header |= {f"PS{axis}_0": "TABLE", f"PS{axis}_1": coordinates, f"PV{axis}_3": place}
            if index_name := text(cards, f"PS{axis}_2"):
                index = _column(hdus, extension, index_name).ravel()
                if len(index) != values.shape[-1 - place] or (min(steps := [0, *np.diff(index)]) < 0 < max(steps)):
                    raise ValueError(f"its index {index_name} does not fit its table")
                header[f"PS{axis}_2"], columns[f"INDEX{axis}"] = f"INDEX{axis}", index[None]
    with FILTERS_LOCK:
        table = fits.BinTableHDU(Table(columns).as_array(), name="TABLE")
    wcs = build_wcs(header, fits.HDUList([fits.PrimaryHDU(), table]))
    wcs.pixel_shape = [cards.get(f"NAXIS{axis}", 1) for axis in range(1, wcs.naxis + 1)]
    return wcs


def _column(hdus: fits.HDUList, extension: str, name: str) -> np.ndarray:
    for hdu in hdus:
        if hdu.name == extension and isinstance(hdu, fits.BinTableHDU) and name in map(str.upper, hdu.columns.names):
            return np.array(hdu.data[name][0], float)
    raise ValueError(f"it has no table {extension!r} with a column {name!r}")
