"""The Maps of a result as FITS extensions, with their masks and the settings with which they are plotted."""

from typing import Any

import matplotlib as mpl
import numpy as np
from astropy.io import fits
from matplotlib import colors
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril._utils.arrays import read_only
from sunkit_fibril._utils.limits import check_image_size
from sunkit_fibril._world.headers.cards import as_cards, card_value
from sunkit_fibril._world.maps import build_map, disown, standard_cards

# Below this size, compressing an image takes longer than writing it does.
_SMALL_BYTES = 2**18
_TILE_ROWS = 256
# Results use the last two. A file of version 0.1 can hold the others, if its user set one.
_NORMS = ("BoundaryNorm", "TwoSlopeNorm", "PowerNorm", "LogNorm", "CenteredNorm", "Normalize")


def encode_map(smap: GenericMap, name: str) -> tuple[list[fits.ImageHDU], dict[str, Any]]:
    """Return the extensions of a Map, with every digit of the numbers in its header, and their description."""
    standard = build_map(np.asarray(smap.data), disown(standard_cards(smap, name)))
    data = read_only(standard.data)
    if _worth_compressing(data):
        method, tile = "GZIP_1" if data.dtype.kind == "f" else "RICE_1", (min(len(data), _TILE_ROWS), data.shape[1])
        hdus = [fits.CompImageHDU(data, compression_type=method, tile_shape=tile, quantize_level=0, dither_seed=1)]
    else:
        hdus = [fits.ImageHDU(data)]
    for key, value in as_cards(standard.meta).items():
        if len(key) <= 8 and not key.startswith("NAXIS"):
            hdus[0].header.append(_card(key, card_value(value)), end=True)
    hdus[0].name = name
    if smap.mask is not None:
        hdus.append(fits.ImageHDU(np.packbits(np.broadcast_to(smap.mask, data.shape)), name=f"{name}_masked"))
    return hdus, {"style": encode_style(smap.plot_settings), "masked": smap.mask is not None}


def decode_map(hdus: fits.HDUList, name: str, description: dict[str, Any]) -> GenericMap:
    """Undo `encode_map`."""
    check_image_size((hdu := hdus[name]).shape)
    cards = {key: value for key, value in as_cards(hdu.header).items() if key != "EXTNAME"}
    smap = build_map(hdu.data.astype(hdu.data.dtype.newbyteorder("="), copy=False), cards)
    smap.plot_settings.update(decode_style(description["style"]))
    if description["masked"]:
        smap.mask = np.unpackbits(hdus[f"{name}_masked"].data, count=smap.data.size).view(bool).reshape(hdu.shape)
    return smap


def _worth_compressing(data: NDArray[Any]) -> bool:
    """Labels compress well, and so do stretches without a value. The noise in the low digits of floats does not."""
    if data.nbytes <= _SMALL_BYTES or data.dtype.str[1:] not in ("u1", "i2", "i4", "f4", "f8"):
        return False
    sample = data[::7, ::7]
    return bool(np.mean(np.isnan(sample) | (sample == 0)) > 0.7 or (data.dtype.kind != "f" and np.ptp(sample) < 256))


def _card(key: str, value: str | float) -> fits.Card:
    # astropy would cut a number to 20 characters, and so lose its last digits.
    if isinstance(value, float):
        return fits.Card.fromstring(f"{key:8}= {value!r:>20}".upper())
    return fits.Card(key, value)


def encode_style(settings: dict[str, Any]) -> dict[str, Any]:
    """Describe a Map's ``plot_settings``."""
    style: dict[str, Any] = {key: value for key, value in settings.items() if isinstance(value, str | int | float)}
    cmap, norm = settings.get("cmap"), settings.get("norm")
    if isinstance(cmap, colors.Colormap):
        extremes = {"bad": cmap.get_bad(), "under": cmap.get_under(), "over": cmap.get_over()}
        style["cmap"] = {"name": cmap.name, "extremes": {key: value.tolist() for key, value in extremes.items()}}
        table = cmap(np.arange(cmap.N))
        if cmap.name not in mpl.colormaps or not np.array_equal(mpl.colormaps[cmap.name](np.arange(cmap.N)), table):
            style["cmap"]["colors"] = table.tolist()
    if isinstance(norm, colors.CenteredNorm):
        style["norm"] = ["CenteredNorm", {"vcenter": norm.vcenter, "halfrange": norm.halfrange}]
    elif isinstance(norm, colors.Normalize):
        style["norm"] = ["Normalize", {"vmin": norm.vmin, "vmax": norm.vmax}]
    return style


def decode_style(style: dict[str, Any]) -> dict[str, Any]:
    """Undo `encode_style`."""
    settings = dict(style)
    if isinstance(cmap := style.get("cmap"), dict):
        base = colors.ListedColormap(cmap["colors"], cmap["name"]) if "colors" in cmap else mpl.colormaps[cmap["name"]]
        settings["cmap"] = base.with_extremes(**cmap["extremes"])
    if isinstance(norm := style.get("norm"), list):
        kind, arguments = norm
        settings["norm"] = getattr(colors, kind)(**arguments) if kind in _NORMS else None
    return settings
