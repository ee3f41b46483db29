"""
Tables as FITS extensions that any reader opens, with a JSON description that restores them exactly.

`~astropy.table.QTable.write` cannot do this: it refuses a position whose frame has an observer.
"""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table
from astropy.time import Time
from astropy.utils.masked import Masked
from numpy.typing import NDArray
from sunpy.coordinates import HeliographicStonyhurst, Helioprojective

from sunkit_fibril._world.headers.observer import frame_cards, observer_cards
from sunkit_fibril._world.headers.units import unit_string
from sunkit_fibril.io.result_table import ResultTable

Description = dict[str, Any]


def encode_table(table: Table, extension: str) -> tuple[fits.BinTableHDU, Description]:
    """Return the extension and its description. A position becomes two columns, ``NAME_Tx`` and ``NAME_Ty``."""
    fields: dict[str, Any] = {}
    cards: dict[str, Any] = {}
    columns = []
    for name, column in table.columns.items():
        entry = {"name": name, "description": column.info.description, "format": column.info.format}
        if isinstance(column, SkyCoord):
            entry["frame"] = _describe_frame(column.frame)
            cards |= frame_cards(column.frame)
            fields[f"{name}_Tx"], fields[f"{name}_Ty"] = column.Tx.to(u.arcsec), column.Ty.to(u.arcsec)
        elif isinstance(column, Time):
            entry["time_scale"] = column.scale
            fields[name] = np.asarray(Time(column, precision=9).isot, dtype="S29")
        else:
            values = np.asarray(getattr(column, "unmasked", column))
            unit = getattr(column, "unit", None)
            entry |= {"dtype": values.dtype.newbyteorder("=").str, "unit": None if unit is None else unit.to_string()}
            fields[name] = _storable(values) if unit is None else u.Quantity(_storable(values), unit, dtype=None)
            if hasattr(column, "mask"):
                entry["masked"] = True
                fields[f"{name}_masked"] = np.asarray(column.mask)
        columns.append(entry)

    records = Table({name: np.asarray(field) for name, field in fields.items()}, copy=False).as_array()
    hdu = fits.BinTableHDU(records, name=extension)
    for name, field in fields.items():
        if isinstance(field, u.Quantity):
            hdu.columns[name].unit = unit_string(field.unit)
    hdu.header.update(cards)
    shapes = {name: column.shape[1:] for name, column in table.columns.items()}
    return hdu, {"columns": columns, "shapes": shapes, "meta": dict(table.meta)}


def decode_table(hdu: fits.BinTableHDU, description: Description) -> QTable:
    """Undo `encode_table`."""
    records = hdu.data
    columns = {}
    for entry in description["columns"]:
        name = entry["name"]
        if "frame" in entry:
            west, north = (records[f"{name}_{axis}"].astype(float) * u.arcsec for axis in ("Tx", "Ty"))
            columns[name] = SkyCoord(west, north, frame=_restore_frame(entry["frame"]))
        elif "time_scale" in entry:
            columns[name] = Time(np.array(records[name], dtype=str), format="isot", scale=entry["time_scale"])
        else:
            values = np.array(records[name]).reshape(len(records), *description["shapes"][name])
            if np.dtype(entry["dtype"]).kind == "U":
                values = np.char.decode(values.astype("S"), "unicode_escape")
            values = values.astype(entry["dtype"])
            if entry["unit"] is not None:
                values = u.Quantity(values, entry["unit"], dtype=None)
            if entry.get("masked"):
                mask = np.array(records[f"{name}_masked"])
                values = MaskedColumn(values, mask=mask) if entry["unit"] is None else Masked(values, mask=mask)
            columns[name] = values
    table = ResultTable(columns, meta=description["meta"], copy=False)
    for entry in description["columns"]:
        info = table[entry["name"]].info
        info.description, info.format = entry["description"], entry["format"]
    return table


def _storable(values: NDArray[Any]) -> NDArray[Any]:
    """Widen the types that FITS lacks, and escape text, which it only has in ASCII."""
    if values.dtype.kind == "U":
        return np.asarray(np.char.encode(values, "unicode_escape"), dtype="S")
    if values.dtype.kind == "O":
        raise TypeError("A result file cannot hold Python objects; convert the column to numbers or text.")
    return values.astype({"i1": "i2", "f2": "f4"}.get(values.dtype.str[1:], values.dtype), copy=False)


def _describe_frame(frame: Any) -> Description:
    if not isinstance(frame, Helioprojective):
        raise TypeError(f"A result file holds helioprojective positions, not {frame.name} ones; transform them first.")
    obstime = None if frame.obstime is None else Time(frame.obstime.utc, precision=9).isot
    observer = list(observer_cards(frame.observer).values()) or None
    return {"rsun": frame.rsun.to_value(u.km), "obstime": obstime, "observer": observer}


def _restore_frame(description: Description) -> Helioprojective:
    obstime = None if description["obstime"] is None else Time(description["obstime"])
    rsun, observer = description["rsun"] * u.km, description["observer"]
    if observer is not None:
        place = (value * unit for value, unit in zip(observer, (u.deg, u.deg, u.m), strict=True))
        observer = HeliographicStonyhurst(*place, obstime=obstime, rsun=rsun)
    return Helioprojective(obstime=obstime, observer=observer, rsun=rsun)
