"""What the classes of a segmentation are like: their table, and their profiles as a cube."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable
from ndcube import NDCube
from scipy import ndimage
from sunpy.map import GenericMap

from sunkit_fibril._world.align import align_map
from sunkit_fibril._world.cuts import class_channel_wcs
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.image import unpack_map
from sunkit_fibril.spectra.lines.maps import check_line_result
from sunkit_fibril.spectra.som.input import Channels
from sunkit_fibril.spectra.som.lattice import Shape


def profile_cube(values: np.ndarray, channels: Channels) -> NDCube:
    """Wrap (class, channel). The cube of Maps in mixed units has no unit, and lists theirs in its ``meta``."""
    wcs = class_channel_wcs(channels.wavelengths, in_air=channels.in_air)
    unit = u.Unit(channels.units[0]) if len(set(channels.units)) == 1 else None
    if channels.wavelengths:
        return NDCube(values, wcs, unit=unit)
    meta = {"channels": [channels.name(index) for index in range(len(channels.units))], "units": list(channels.units)}
    return NDCube(values, wcs, unit=unit, meta=meta)


def summarise_classes(labels: GenericMap, grid: SkyGrid, shape: Shape, fit: Any) -> QTable:
    """Return a row for each class, with its place, its size and, given a ``fit``, its line parameters."""
    nodes = np.arange(shape[0] * shape[1])
    pixels = np.bincount(labels.data.ravel(), minlength=len(nodes) + 1)[1:]
    table = QTable({"label": nodes + 1, "row": nodes // shape[1], "column": nodes % shape[1], "pixels": pixels})
    table["area"] = pixels * grid.pixel_size**2 * u.arcsec**2
    table["fraction"] = pixels / pixels.sum()
    if fit is not None:
        counts = []
        for name in check_line_result(fit).main_maps:
            smap = getattr(fit, name)
            values = np.full(grid.shape, np.nan)
            if np.isfinite(smap.data).any():
                values = unpack_map(align_map(smap, labels, order=0, name="fit", target_name="the labels")).data
            classes = np.where(np.isfinite(values), labels.data, 0)
            counts.append(np.bincount(classes.ravel(), minlength=len(nodes) + 1)[1:])
            for column, statistic in ((name, ndimage.mean), (f"{name}_scatter", ndimage.standard_deviation)):
                with np.errstate(invalid="ignore"):
                    found = np.where(counts[-1] > 0, statistic(values, classes, nodes + 1), np.nan)
                table[column] = u.Quantity(found, smap.unit)
        table["fitted"] = counts[0]
    for column in table.itercols():
        if column.dtype.kind == "f":
            column.info.format = ".3f"
    return table
