"""Centre lines as a table for other programs."""

import os
from pathlib import Path

import astropy.units as u
from astropy.table import QTable

from sunkit_fibril import __version__
from sunkit_fibril.analysis._points import pixels_of, points_of
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.io.atomic import atomic_write

_FORMATS = {".ecsv": "ascii.ecsv", ".csv": "ascii.csv", ".fits": "fits", ".fit": "fits", ".fts": "fits"}
_DESCRIPTIONS = {
    "label": "The fibril, as in the catalog",
    "distance": "Along the fibril from its first point",
    "x": "Column, from 0 at the centre of the first pixel",
    "y": "Row, from 0 at the centre of the first pixel",
    "Tx": "Helioprojective, towards solar west",
    "Ty": "Helioprojective, towards solar north",
    "orientation": "Counter-clockwise from solar west",
    "orientation_error": "Standard error of the orientation",
}


def write_centre_lines(tracing: FibrilTracing, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """
    Write the ordered points of every centre line as a table, in the format that the suffix names.

    The columns are ``label``, ``distance``, ``x`` and ``y`` (pixels), ``Tx`` and ``Ty`` (helioprojective),
    ``orientation`` and ``orientation_error``. The table's ``meta["wcs"]`` has the image's WCS, date and observer.
    If ``meta["has_pointing"]`` is false, ``Tx`` and ``Ty`` are only offsets within the image. A FITS table has
    these in its header instead. CSV has only the numbers, in arcsec, pixels and degrees.

    Parameters
    ----------
    tracing : `~sunkit_fibril.FibrilTracing`
        The fibrils.
    path : path-like
        The file, ending in ``.ecsv``, ``.fits`` or ``.csv``, which `astropy.table.QTable.read` opens.
    overwrite : bool, optional
        Whether to replace a file that exists.

    Examples
    --------
    >>> import tempfile
    >>> from astropy.table import QTable
    >>> import sunkit_fibril as sf
    >>> tracing = sf.trace_fibrils(sf.data.simulate_fibrils(shape=(128, 128)).image, method="threshold")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_centre_lines(tracing, f"{folder}/lines.ecsv")
    ...     QTable.read(f"{folder}/lines.ecsv")["Tx"].unit
    Unit("arcsec")
    """
    form = _FORMATS.get(Path(path).suffix.lower())
    if form is None:
        raise ValueError(f"path is {str(path)!r}, whose suffix names no known format; use one of {list(_FORMATS)}.")
    points, grid = points_of(tracing), tracing.grid
    sky = grid.to_sky(*pixels_of(points)) * u.arcsec
    columns = {**points.columns, "Tx": sky.real, "Ty": sky.imag}
    table = QTable({name: columns[name] for name in _DESCRIPTIONS}, descriptions=_DESCRIPTIONS)
    if not grid.has_north:
        table["Tx"].info.description, table["Ty"].info.description = "Along the x axis", "Along the y axis"
        table["orientation"].info.description = "Counter-clockwise from the x axis"
    cards = {key: value if isinstance(value, str) else float(value) for key, value in grid.cards.items()}
    table.meta = {"creator": f"sunkit_fibril {__version__}", "has_pointing": grid.has_pointing, "wcs": cards}
    if form == "fits":
        table.meta = {"CREATOR": table.meta["creator"], "POINTING": grid.has_pointing} | cards
    with atomic_write(path, overwrite=overwrite) as temporary:
        table.write(temporary, format=form)
