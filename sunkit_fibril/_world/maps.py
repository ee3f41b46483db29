"""The class of the Maps that the package returns, and the way from any Map to standard cards and back."""

import html
from collections.abc import Callable
from typing import Any

import astropy.units as u
import matplotlib as mpl
import numpy as np
import sunpy.map
from astropy.time import Time
from astropy.wcs import WCS
from astropy.wcs.utils import pixel_to_pixel
from matplotlib.colors import Normalize
from numpy.typing import NDArray
from sunpy.image.resample import reshape_image_to_4d_superpixel
from sunpy.map import GenericMap
from sunpy.map.sources import GONGHalphaMap
from sunpy.util import MetaDict
from sunpy.util.exceptions import SunpyMetadataWarning

from sunkit_fibril._utils.arrays import read_only
from sunkit_fibril._utils.limits import check_image_size
from sunkit_fibril._utils.warnings import ignoring
from sunkit_fibril._world import regrid
from sunkit_fibril._world.headers import axes, image_header, repair_header
from sunkit_fibril._world.headers.cards import Cards, as_cards, drop, number
from sunkit_fibril._world.headers.dates import DATE_KEYS, PLACEHOLDER_DATE, reference_date, with_true_date
from sunkit_fibril._world.headers.observer import OBSERVER_KEYS, SOLAR_RADIUS, observer_cards
from sunkit_fibril._world.headers.orientation import ORIENTED_KEY, TIME_AXIS_KEY
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril._world.wcs import build_wcs

# Present in the Maps that the package computes, as opposed to those it reads.
VERSION_KEY, KIND_KEY = "SFVERSN", "SFVALUES"
FRAME_KEYS = (*DATE_KEYS, *OBSERVER_KEYS, "RSUN_REF", "RSUN_OBS", "WCSNAME", ORIENTED_KEY, TIME_AXIS_KEY)
STORAGE_KEYS = (
    *("BSCALE", "BZERO", "BLANK", "CHECKSUM", "DATASUM"),
    *("SIMPLE", "XTENSION", "PCOUNT", "GCOUNT", "EXTEND", "BITPIX"),
)

_LEFT_OUT_KEY = "LEFTOUT"
_SOURCE_KEYS = {"TELESCOP": "SRCTELES", "INSTRUME": "SRCINSTR", "DETECTOR": "SRCDETEC", "OBSRVTRY": "SRCOBSRV"}
_GRID_KEYS = {*axes.GEOMETRY_KEYS, *FRAME_KEYS, *_SOURCE_KEYS, *_SOURCE_KEYS.values(), "WAVELNTH", "WAVEUNIT"}


class StandardMap(GenericMap):
    """
    A `~sunpy.map.GenericMap` with a standard header, which may lack a date and may hold labels.

    Without a date in its header it shows none. Since sunpy's coordinates need a time and an observer,
    it then reports 1970-01-01 and a point at 1 au, without warnings. When a result is rotated, resampled,
    binned or reprojected, labels stay labels, angles are averaged axially, and gaps do not grow.
    """

    def __init__(self, data: Any, header: Any, **options: Any) -> None:
        super().__init__(data, header, **options)
        if VERSION_KEY in self.meta and KIND_KEY not in self.meta:
            self.meta[KIND_KEY] = MapKind.from_title(quantity_of(self)).name

    @classmethod
    def is_datasource_for(cls, data: Any, header: Any, **kwargs: Any) -> bool:
        """Claim saved results and images without pointing."""
        return VERSION_KEY in header or header.get("WCSNAME") == axes.NO_POINTING

    @property
    def _undated(self) -> bool:
        return not any(key in self.meta for key in DATE_KEYS)

    @property
    def date(self) -> Time:
        """The time of the observation."""
        return Time(PLACEHOLDER_DATE) if self._undated else super().date

    @property
    def observer_coordinate(self) -> Any:
        """The observer's place, in Stonyhurst coordinates."""
        if self._undated:
            return self.wcs.pixel_to_world(0, 0).observer
        return super().observer_coordinate

    @property
    def rsun_meters(self) -> u.Quantity:
        """The radius of the Sun."""
        return self.meta.get("RSUN_REF", SOLAR_RADIUS) * u.m

    @property
    def wcs(self) -> WCS:
        """The world coordinate system, which carries the mark of an image without pointing."""
        if self._undated:
            return image_wcs(image_header(self.meta, self.data.shape), self.data.shape)
        wcs = super().wcs
        wcs.wcs.name = axes.NO_POINTING if self.meta.get("WCSNAME") == axes.NO_POINTING else ""
        return wcs

    @property
    def name(self) -> str:
        """What the Map shows, for the title of a plot."""
        return self._title(str, None)

    @property
    def latex_name(self) -> str:
        """The same as `name`, with the wavelength in LaTeX. The header's text is never read as LaTeX."""
        return self._title(lambda text: str(text).replace("$", r"\$"), "latex")

    def _title(self, as_text: Callable[[Any], str], style: str | None) -> str:
        band = self.measurement
        band = band.to_string(format=style) if isinstance(band, u.Quantity) else as_text(band or "")
        date = "" if self._undated else self.date.strftime(sunpy.map.mapbase.TIME_FORMAT)
        return " ".join(filter(None, [as_text(quantity_of(self)), as_text(self.nickname), band, date]))

    def __str__(self) -> str:
        return self._without_placeholder(super().__str__())

    def _repr_html_(self, *args: Any, **kwargs: Any) -> str:
        page = self._without_placeholder(super()._repr_html_(*args, **kwargs))
        # sunpy writes these into the cells of its table as they are.
        for text in (self.observatory, self.instrument, self.detector):
            page = page.replace(f" {text}</td>", f" {html.escape(str(text))}</td>")
        return page

    def _without_placeholder(self, text: str) -> str:
        return text.replace(self.date.strftime(sunpy.map.mapbase.TIME_FORMAT), "Unknown") if self._undated else text

    def _like(self, data: NDArray[Any], meta: Any = None, mask: Any = None) -> "StandardMap":
        smap = type(self)(data, self.meta if meta is None else meta, mask=mask)
        smap.plot_settings.update(self.plot_settings)
        return smap

    def save(self, *args: Any, **options: Any) -> None:
        """Save as `sunpy.map.GenericMap.save` does. Other threads may use the data meanwhile."""
        GenericMap.save(self._like(read_only(np.asanyarray(self.data)), mask=self.mask), *args, **options)

    def plot(self, **options: Any) -> Any:
        """Plot as `sunpy.map.GenericMap.plot` does. The 0 of masks and labels is transparent."""
        own_limits = options.keys() & {"norm", "vmin", "vmax", "clip_interval"}
        if kind_of(self) in (MapKind.CLASSES, MapKind.LINES) and not own_limits:
            colours = mpl.colormaps.get_cmap(options.get("cmap", self.plot_settings["cmap"]))
            top = getattr(self.plot_settings.get("norm"), "vmax", None) or self.data.max(initial=1)
            options |= {"cmap": colours.with_extremes(under=(0, 0, 0, 0)), "norm": Normalize(0.5, top)}
        return super().plot(**options)

    def rotate(
        self,
        angle: u.Quantity | None = None,
        rmatrix: Any = None,
        order: int | None = None,
        scale: float = 1.0,
        recenter: bool = False,
        missing: float | None = None,
        **options: Any,
    ) -> GenericMap:
        """Rotate as `sunpy.map.GenericMap.rotate` does, with an ``order`` and a ``missing`` that suit the values."""
        options |= {"angle": angle, "rmatrix": rmatrix, "scale": scale, "recenter": recenter}

        if kind_of(self) is MapKind.IMAGE:
            source = self._like(as_float(self.data)) if missing is None else self
            options |= {"order": 3 if order is None else order, "missing": np.nan if missing is None else missing}
            return GenericMap.rotate(source, **options)
        # A spline would ring beside the gaps.
        smooth = 1 if self._needs_care else order or 3

        def move(smap: GenericMap, nearest: bool) -> GenericMap:
            return GenericMap.rotate(smap, order=0 if nearest else smooth, missing=0, **options | {"clip": False})

        rotated = self._moved(move, nearest=order == 0)
        if missing is None:
            return rotated
        inside = move(self._like(np.ones(self.data.shape)), True).data > 0
        return self._like(np.where(inside, rotated.data, missing), rotated.meta)

    def resample(self, dimensions: u.Quantity, method: str | None = None) -> GenericMap:
        """Resample as `sunpy.map.GenericMap.resample` does, with a ``method`` that suits the values."""
        if not self._needs_care:
            return super().resample(dimensions, method or "linear")
        return self._moved(
            lambda smap, nearest: GenericMap.resample(smap, dimensions, "nearest" if nearest else "linear"),
            nearest=method == "nearest",
        )

    def superpixel(
        self, dimensions: u.Quantity, offset: u.Quantity = (0, 0) * u.pix, func: Any = None, *args: Any, **options: Any
    ) -> GenericMap:
        """Bin as `sunpy.map.GenericMap.superpixel` does. A result gets the mean or the commonest label."""
        kind = kind_of(self)
        ours = func is None or (func in (np.mean, np.nanmean) and not kind.discrete)
        if kind is MapKind.IMAGE or not ours:
            return super().superpixel(dimensions, offset, func or np.sum, *args, **options)
        binned = GenericMap.superpixel(self._like(self.data), dimensions, offset, np.max)
        sizes, starts = (pair.to_value(u.pix).astype(int)[::-1] for pair in (dimensions, offset))
        blocks = reshape_image_to_4d_superpixel(self._values, sizes, starts)
        pixels = np.broadcast_to(np.arange(binned.data.size).reshape(len(blocks), 1, -1, 1), blocks.shape)
        return self._like(regrid.combine(blocks.ravel(), pixels.ravel(), binned.data.shape, kind), binned.meta)

    def reproject_to(self, target_wcs: Any, **options: Any) -> Any:
        """Reproject as `sunpy.map.GenericMap.reproject_to` does. A result keeps its unit, its name and its kind."""
        target = target_wcs if isinstance(target_wcs, WCS) else WCS(target_wcs)
        by_pixel = options.get("order") in (0, "nearest-neighbor")
        if not self._needs_care:
            return self._reprojected(target, **options)
        wants_footprint = options.pop("return_footprint", False)
        extent = {name: options[name] for name in ("shape_out", "auto_extent", "preserve_date_obs") if name in options}

        def move(smap: Any, nearest: bool) -> GenericMap:
            smooth = options | ({"order": "bilinear"} if "order" in options else {})
            return smap._reprojected(target, **(extent | {"order": "nearest-neighbor"} if nearest else smooth))

        moved = self._moved(move, nearest=by_pixel)
        if wants_footprint:
            return moved, np.isfinite(move(self._like(np.ones(self.data.shape)), True).data).astype(float)
        return moved

    def _reprojected(self, target: WCS, **options: Any) -> Any:
        source = self
        # Instruments put the surface at slightly different heights, and sunpy needs the two to agree exactly.
        radius = float(f"{target.wcs.aux.rsun_ref or SOLAR_RADIUS:.14g}")
        if abs(radius / self.rsun_meters.to_value(u.m) - 1) < 0.01:
            source = self._like(self.data, mask=self.mask)
            source.meta["RSUN_REF"] = radius
        result = GenericMap.reproject_to(source, target.deepcopy(), **options)
        smap, *footprint = result if isinstance(result, tuple) else (result,)
        if smap.meta.get("WCSNAME") == axes.NO_POINTING or smap.meta.get("DATE-OBS") == PLACEHOLDER_DATE:
            # The target's header may hold the placeholders, which must not pass for a date and an observer.
            smap = self._like(smap.data, image_header(smap.meta, smap.data.shape))
        if VERSION_KEY in self.meta:
            described = {key: self.meta[key] for key in (VERSION_KEY, KIND_KEY, "BTYPE", "BUNIT") if key in self.meta}
            smap = self._like(smap.data, as_cards(smap.meta) | described)
        return (smap, *footprint) if footprint else smap

    @property
    def _values(self) -> NDArray[Any]:
        kind = kind_of(self)
        if kind.discrete:
            return np.where(missing_pixels(self), kind.blank, self.data).astype(self.dtype)
        return values_of(self)

    @property
    def _needs_care(self) -> bool:
        """Whether sunpy's own interpolation would spoil the values."""
        kind = kind_of(self)
        return kind.discrete or kind.axial or (kind is MapKind.VALUES and bool(missing_pixels(self).any()))

    def _moved(self, move: Callable[[Any, bool], GenericMap], *, nearest: bool) -> "StandardMap":
        """Apply one of sunpy's operations, which takes a Map and whether to use the nearest pixel."""
        kind, values, headers = kind_of(self), self._values, []

        def move_plane(plane: NDArray[np.floating], nearest: bool) -> NDArray[np.floating]:
            moved = move(self._like(plane), nearest)
            headers.append(moved.meta)
            return np.nan_to_num(moved.data)

        result = self._like(regrid.interpolate(values, kind, move_plane, nearest=nearest), headers[0])
        lines = regrid.line_pixels(values, kind, degrees=self.meta.get("BUNIT") == "deg")
        if lines is None or not lines.any():
            return result
        x, y = pixel_to_pixel(self.wcs, result.wcs, *np.nonzero(lines)[::-1])
        return self._like(regrid.keep_lines(result.data, values[lines], x, y, kind), result.meta)


def with_data(smap: GenericMap, data: NDArray[Any], grid: Cards | None = None) -> GenericMap:
    """Return a result's Map with other ``data``, and with the cards of another ``grid`` if they lie on one."""
    changed = build_map(data, as_cards(smap.meta) | (grid or {}))
    changed.plot_settings.update(smap.plot_settings)
    return changed


def option_of(smap: GenericMap, key: str) -> Any:
    """Return one of the options that a result's Map records, or `None`."""
    return smap.meta.get(key)


def kind_of(smap: GenericMap) -> MapKind:
    """Return what a Map's values are. Every Map that the package did not compute is an image."""
    kind = MapKind[smap.meta.get(KIND_KEY, "IMAGE")]
    # Users put values of their own, such as a mask or radians, under the header of a result.
    if kind is not MapKind.IMAGE and smap.data.dtype.kind in "iu":
        return kind if kind.discrete else MapKind.CLASSES
    return MapKind.VALUES if kind.discrete or (kind.axial and smap.meta.get("BUNIT") != "deg") else kind


def build_map(data: NDArray[Any], cards: Cards) -> GenericMap:
    """Return a Map of ``data`` in a type that FITS can save, under standard ``cards``."""
    if data.dtype == bool:
        data = data.view(np.uint8)
    elif data.dtype.kind == "f" and data.itemsize not in (4, 8):
        data = data.astype(np.float32 if data.itemsize < 4 else np.float64)
    header = cards | {"NAXIS": 2, "NAXIS1": data.shape[1], "NAXIS2": data.shape[0]}
    drop(header, STORAGE_KEYS)
    return StandardMap(data, header)


def image_wcs(cards: Cards, shape: tuple[int, ...]) -> WCS:
    """Return the WCS of standard ``cards``, as a Map would but many times sooner."""
    keys = (*axes.GEOMETRY_KEYS, *_projection_keys(cards), "DATE-OBS", *OBSERVER_KEYS, "RSUN_REF")
    kept = {key: cards[key] for key in keys if key in cards}
    kept["DATE-AVG"] = reference_date(cards) if "DATE-OBS" in cards else PLACEHOLDER_DATE
    if not axes.has_pointing(cards):
        kept["WCSNAME"] = axes.NO_POINTING
    wcs = build_wcs(kept)
    wcs.array_shape = shape
    return wcs


def check_map(smap: Any, name: str) -> None:
    """Raise an error that names the argument unless it is a Map within the size limit."""
    if not isinstance(smap, GenericMap):
        if getattr(smap, "ndim", 0) > 2 or getattr(getattr(smap, "data", None), "ndim", 0) > 2:
            remedy = (
                "This is a cube: take one image from it, such as cube[26], or trace all of it with trace_scan. Wrap a "
                "bare array with make_map."
            )
        elif isinstance(smap, str) or hasattr(smap, "__fspath__"):
            remedy = "Open the file with sunkit_fibril.read_map(path)."
        elif isinstance(smap, sunpy.map.MapSequence | list | tuple):
            remedy = "Pass one Map at a time."
        else:
            remedy = "Wrap an array with sunkit_fibril.make_map(array, scale=0.1 * u.arcsec / u.pix)."
        raise TypeError(f"{name} must be a sunpy Map of one image, not {type(smap).__name__}. {remedy}")
    check_image_size(smap.data.shape)


def standard_cards(smap: GenericMap, name: str) -> Cards:
    """Return the repaired header of any helioprojective Map, or raise a `ValueError` that names the argument."""
    header = smap.meta
    if type(smap) not in (GenericMap, StandardMap):
        header = MetaDict(header)
        header.update(_overrides(smap))
    try:
        return image_header(header, smap.data.shape)
    except axes.ScaleError as error:
        raise axes.ScaleError(
            f"{name} has no usable plate scale: {error} To state the scale yourself, use "
            "sunkit_fibril.read_map(path, scale=...) or sunkit_fibril.make_map(array, scale=...)."
        ) from None
    except axes.FrameError as error:
        raise axes.FrameError(f"{name} is not helioprojective: {error}") from None


def grid_cards(cards: Cards) -> Cards:
    """Keep the cards that stay true of anything computed from the image: where, when and by what it was taken."""
    keys = _GRID_KEYS.union(_projection_keys(cards))
    return disown({key: value for key, value in cards.items() if key in keys})


def disown(cards: Cards) -> Cards:
    """Rename the cards by which sunpy would pick an instrument's class, which could override the standard ones."""
    if sunpy_source(cards) is None:
        return cards
    return {_SOURCE_KEYS.get(key, key): value for key, value in cards.items()}


def sunpy_source(cards: Cards) -> type[GenericMap] | None:
    """Return sunpy's own class for the instrument, if it has one."""
    header = MetaDict(cards | {key: str(cards[key]) for key in _SOURCE_KEYS if key in cards}, save_original=False)
    sources = (source for source, claims in sunpy.map.Map.registry.items() if claims(None, header))
    return next((source for source in sources if source is not StandardMap), None)


def as_float(data: NDArray[Any]) -> NDArray[np.floating]:
    """Copy into the narrowest native floating type, from float32 up, that holds every value."""
    return np.array(data, dtype=np.result_type(data.dtype, np.float32), order="C")


def in_memory(array: Any) -> NDArray[Any]:
    """Return any array as NumPy's. Unlike `numpy.asanyarray`, this keeps the mask of a Dask array."""
    return np.asanyarray(array.compute() if hasattr(array, "compute") else array)


def left_out(image: GenericMap) -> GenericMap:
    """Return what a file holds in the place of an ``image`` that was not to be stored: NaN, which takes no room."""
    return with_data(image, np.full(image.data.shape, np.nan, np.float32), {_LEFT_OUT_KEY: True})


def require_values(smap: GenericMap) -> None:
    """Refuse the Map that `left_out` made."""
    if smap.meta.get(_LEFT_OUT_KEY):
        raise ValueError(
            "This needs the traced image, which was left out when the tracing was written. Trace the image again, and "
            "write the result with it."
        )


def values_of(smap: GenericMap, index: Any = ...) -> NDArray[np.floating]:
    """Return a copy of the data, or of those at ``index``, as floats with NaN for `missing_pixels`."""
    require_values(smap)
    values = as_float(np.asarray(smap.data)[index])
    values[missing_pixels(smap, index)] = np.nan
    return values


def unit_of(smap: GenericMap) -> u.UnitBase:
    """Return a Map's unit, however its header spells it; dimensionless if it has none."""
    return u.Unit(repair_header(smap.meta).get("BUNIT", ""))


def is_intensity(unit: u.UnitBase | str | None) -> bool:
    """Tell whether values in this unit can be intensities, which change with exposure and cloud."""
    # A width, a velocity, a magnetic field, an angle, a temperature or a time.
    others = (u.m, u.m / u.s, u.G, u.Mx / u.cm**2, u.deg, u.K, u.s)
    return unit is None or not u.Unit(unit).is_equivalent(others)


def quantity_of(smap: GenericMap, default: str = "") -> str:
    """Return what the header says that the values are, such as "Fibril orientation"."""
    return str(smap.meta.get("BTYPE", default))


def missing_pixels(smap: GenericMap, index: Any = ...) -> NDArray[np.bool_]:
    """Return where a Map, or its part at ``index``, is masked, BLANK or not finite."""
    array = in_memory(smap.data)
    data = np.asarray(array)[index]
    missing = ~np.isfinite(data)
    for mask in (smap.mask, np.ma.getmask(array)):
        if mask is not None and mask is not np.ma.nomask:
            missing |= np.broadcast_to(np.asarray(mask, dtype=bool), array.shape)[index]
    if "BLANK" in smap.meta:
        # sunpy scales the data, but leaves the BLANK pixels in.
        storage = as_cards(getattr(smap.meta, "original_meta", smap.meta)) | as_cards(smap.meta)
        blank = number(storage, "BLANK") * number(storage, "BSCALE", 1) + number(storage, "BZERO", 0)
        if data.dtype.kind in "iu":
            missing |= data == blank
        elif number(storage, "BITPIX", 0) > 0 or "BSCALE" in storage:
            missing |= np.abs(data - blank) < abs(number(storage, "BSCALE", 1)) / 2
    return missing


def _projection_keys(cards: Cards) -> list[str]:
    return [key for key in cards if key[:4] in ("PV1_", "PV2_") and key[4:].isdigit()]


def _overrides(smap: GenericMap) -> Cards:
    """Return the cards on which one of sunpy's instrument classes knows better than the header."""
    if (smap := with_true_date(smap)) is None:
        return {}
    if isinstance(smap, GONGHalphaMap):
        has_site = all(key in smap.meta for key in ("SITE-LON", "SITE-LAT", "DATE-OBS"))
        return observer_cards(smap.observer_coordinate if has_site else None)
    if not any(key in smap.meta for key in ("RSUN_REF", "RSUN_OBS", "SOLAR_R", "RADIUS")):
        # sunpy would log, at every call, that it takes the standard radius.
        smap = type(smap)(smap.data, MetaDict({**smap.meta, "RSUN_REF": SOLAR_RADIUS}))
    # sunpy warns that it takes the Earth for a missing observer, as for Hinode. That is our own stated default.
    with ignoring(SunpyMetadataWarning, "Missing metadata for observer"):
        wcs = smap.wcs.wcs
    cards = {"DATE-OBS": wcs.dateobs, "DATE-AVG": wcs.dateavg, "TIMESYS": "UTC", "DATE-BEG": "", "DATE-END": ""}
    cards |= {key: getattr(wcs.aux, key.lower()) for key in (*OBSERVER_KEYS, "RSUN_REF")}
    cards["RSUN_OBS"] = smap.rsun_obs.to_value(u.arcsec)
    for name in ("ctype", "cunit", "crpix", "crval", "cdelt"):
        for axis, value in enumerate(getattr(wcs, name), start=1):
            cards[f"{name.upper()}{axis}"] = str(value) if name == "cunit" else value
    if type(smap).unit is not GenericMap.unit and smap.unit is not None:
        cards["BUNIT"] = smap.unit.to_string()
    return cards | dict(zip(axes.MATRIX_KEYS, wcs.get_pc().ravel(), strict=True))


def cards_and_wcs(smap: GenericMap, name: str) -> tuple[Cards, WCS]:
    """Return the repaired header and the WCS of a Map in any frame, such as a heliographic magnetogram."""
    check_map(smap, name)
    if axes.in_other_frame(as_cards(smap.meta)):
        return repair_header(smap.meta), (with_true_date(smap) or smap).wcs
    cards = standard_cards(smap, name)
    return cards, image_wcs(cards, smap.data.shape)
