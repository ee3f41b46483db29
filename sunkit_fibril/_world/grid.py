"""Where the pixels of an image lie on the sky, and the way back from arrays to Maps."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS
from astropy.wcs.utils import wcs_to_celestial_frame
from matplotlib.colors import Colormap, Normalize
from numpy.typing import ArrayLike, NDArray
from sunpy.coordinates import Helioprojective, propagate_with_solar_surface
from sunpy.map import GenericMap

from sunkit_fibril import __version__
from sunkit_fibril._world.cube.wcs import spectral_wcs
from sunkit_fibril._world.headers import Header, axes, image_header
from sunkit_fibril._world.headers.cards import Cards, card_value, number
from sunkit_fibril._world.headers.orientation import ORIENTED_KEY
from sunkit_fibril._world.headers.units import unit_string
from sunkit_fibril._world.maps import (
    KIND_KEY,
    VERSION_KEY,
    build_map,
    cards_and_wcs,
    check_map,
    grid_cards,
    image_wcs,
    standard_cards,
)
from sunkit_fibril._world.matching import match_grids
from sunkit_fibril._world.regrid import MapKind

Floats = NDArray[np.float64]
#: Places on the sky as west + 1j * north, in arcsec.
Positions = NDArray[np.complex128]


class SkyGrid:
    """
    The pixel grid of an image, with its date and observer.

    Attributes
    ----------
    shape : tuple of int
        Rows and columns.
    cards : dict
        The standard FITS cards of the grid, with upper-case keys. Outside ``_world`` they are only stored.
    pixel_matrix : `numpy.ndarray`
        The arcsec of (west, north) for a step in (column, row).
    pixel_size : float
        The side in arcsec of a square with the area of a pixel.
    has_pointing, has_date : bool
        Whether the header gives the pointing, and the time. The first needs the second.
    """

    def __init__(self, cards: Cards, shape: tuple[int, ...]) -> None:
        self.cards = grid_cards(cards)
        self.shape = (int(shape[0]), int(shape[1]))
        self.pixel_matrix = axes.sky_matrix(cards)
        self.pixel_size = math.sqrt(axes.pixel_area(self.pixel_matrix))
        self.has_pointing = axes.has_pointing(cards)
        self.has_date = "DATE-OBS" in cards

    def __reduce__(self) -> tuple[Any, ...]:
        return SkyGrid, (self.cards, self.shape)

    @classmethod
    def from_map(cls, smap: GenericMap, *, name: str = "smap") -> "SkyGrid":
        """Return the grid of any helioprojective Map, after the header repairs."""
        check_map(smap, name)
        return cls(standard_cards(smap, name), smap.data.shape)

    @classmethod
    def from_header(cls, header: Header, shape: tuple[int, ...]) -> "SkyGrid":
        """Return the grid of a header whose axes 1 and 2 are the sky's, after the repairs."""
        try:
            return cls(image_header(header, shape), shape)
        except (axes.ScaleError, axes.FrameError) as error:
            raise type(error)(f"The data have no usable plate scale: {error} Give one with scale=.") from None

    @cached_property
    def wcs(self) -> WCS:
        """The world coordinate system."""
        return image_wcs(self.cards, self.shape)

    @cached_property
    def frame(self) -> Helioprojective:
        """The coordinate frame."""
        return wcs_to_celestial_frame(self.wcs)

    @property
    def date(self) -> str | None:
        """The start of the observation, as an ISO string in UTC."""
        return self.cards.get("DATE-OBS")

    @property
    def has_north(self) -> bool:
        """Whether the y axis of the coordinates may be taken for solar north."""
        return bool(self.cards.get(ORIENTED_KEY, True))

    @property
    def zero_angle(self) -> str:
        """The direction from which angles are counted, in words."""
        return "solar west" if self.has_north else "the x axis"

    @property
    def waveband(self) -> str:
        """The wavelength with its unit, such as "6562.8 Angstrom"; empty if the header gives none."""
        wavelength = self.cards.get("WAVELNTH")
        stated = isinstance(wavelength, int | float) and wavelength
        return f"{wavelength:g} {self.cards.get('WAVEUNIT', '')}" if stated else ""

    @property
    def site(self) -> str:
        """What took the image: GONG's site, or else the observatory, telescope or instrument; empty if unknown."""
        detector = str(self.cards.get("DETECTOR", self.cards.get("SRCDETEC", "")))
        keys = ("OBSRVTRY", "SRCOBSRV", "TELESCOP", "SRCTELES", "INSTRUME", "SRCINSTR")
        names = (str(self.cards[key]) for key in keys if self.cards.get(key))
        return detector if detector.startswith("GONG") else next(names, "")

    @property
    def wavelength(self) -> float:
        """The wavelength in Angstrom; NaN unless the header gives it with its unit."""
        if "WAVEUNIT" not in self.cards:
            return math.nan
        return (number(self.cards, "WAVELNTH") or math.nan) * float(u.Unit(self.cards["WAVEUNIT"]).to(u.AA))

    @property
    def reference_pixel(self) -> tuple[float, float]:
        """The (x, y), counted from 0, of a point that stays on the same feature when the image is cut."""
        return self.cards["CRPIX1"] - 1.0, self.cards["CRPIX2"] - 1.0

    @property
    def solar_radius(self) -> float:
        """The radius of the image's own limb, in arcsec. It needs `has_pointing`."""
        return self.cards["RSUN_OBS"]

    @property
    def observer_distance(self) -> float:
        """The distance from the observer to the centre of the Sun, in metres. It needs `has_pointing`."""
        return self.cards["DSUN_OBS"]

    @property
    def megametres_per_arcsec(self) -> float:
        """The Sun's radius in Mm over `solar_radius`. It needs `has_pointing`."""
        return self.cards["RSUN_REF"] / 1e6 / self.solar_radius

    def summary(self) -> dict[str, str]:
        """Return what took the image, when, and on what pixels, as text under headings."""
        keys = ("TELESCOP", "SRCTELES", "INSTRUME", "SRCINSTR")
        rows = {
            "Instrument": " ".join(str(self.cards[key]) for key in keys if key in self.cards),
            "Date": self.date or "",
            "Pixels": f"{self.shape[0]} x {self.shape[1]}, of {self.pixel_size:.3g} arcsec",
        }
        return {heading: text for heading, text in rows.items() if text}

    def to_sky(self, x: ArrayLike, y: ArrayLike) -> Positions:
        """Return the positions of columns ``x`` and rows ``y``, counted from 0, as west + 1j * north in arcsec."""
        longitude, latitude = self.wcs.pixel_to_world_values(x, y)
        return 3600 * ((longitude + 180) % 360 - 180 + 1j * latitude)

    def to_pixels(self, positions: Positions) -> tuple[Floats, Floats]:
        """Undo `to_sky`."""
        x, y = self.wcs.world_to_pixel_values(positions.real / 3600, positions.imag / 3600)
        return x, y

    def as_coordinates(self, positions: Positions) -> SkyCoord:
        """Return positions of `to_sky` in the grid's frame."""
        return SkyCoord(positions.real * u.arcsec, positions.imag * u.arcsec, frame=self.frame)

    def pixel_to_world(self, x: ArrayLike, y: ArrayLike) -> SkyCoord:
        """Return the coordinates of columns ``x`` and rows ``y``, counted from 0."""
        return self.as_coordinates(self.to_sky(x, y))

    def world_to_pixel(self, coord: SkyCoord) -> tuple[Floats, Floats]:
        """Return the columns and rows of positions. Without pointing, only helioprojective offsets have any."""
        if not isinstance(coord, SkyCoord):
            raise TypeError(f"A position must be a SkyCoord, not {type(coord).__name__}; see Map.pixel_to_world.")
        offsets = isinstance(coord.frame, Helioprojective)
        if not (offsets or self.has_pointing):
            raise ValueError(
                f"The image has no pointing, so a {coord.frame.name} position cannot be found in it. Give offsets "
                "in its own frame, or make it with make_map(array, scale=..., center=..., date=...)."
            )
        if not offsets or (self.has_pointing and coord.observer is not None):
            coord = coord.transform_to(self.frame)
        x, y = self.wcs.world_to_pixel_values(coord.Tx.deg, coord.Ty.deg)
        return x, y

    def pixel_steps(self, directions: ArrayLike) -> Floats:
        """Return the steps in x and in y, along a new first axis, for a list of steps west + 1j * north in arcsec."""
        return np.asarray(np.linalg.solve(self.pixel_matrix, [np.real(directions), np.imag(directions)]), float)

    def locate(
        self, other: "GenericMap | SkyGrid", x: ArrayLike, y: ArrayLike, *, name: str = "other", own_name: str = "grid"
    ) -> tuple[Floats, Floats]:
        """
        Return where this grid's pixel positions (x, y) lie in ``other``, which may be a heliographic Map.

        Images from different times or observers are matched on the rotating surface. The positions may lie beyond
        the edges of ``other``, and are NaN where its observer does not see them.
        """
        x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
        cards, wcs = (other.cards, other.wcs) if isinstance(other, SkyGrid) else cards_and_wcs(other, name)
        match = match_grids(cards, wcs, self.cards, self.wcs, name=name, target_name=own_name)
        return (x, y) if match is None or x.size == 0 else match.locate(x, y)

    def carry(self, positions: Positions, target: "SkyGrid") -> Positions:
        """
        Return where features at ``positions`` are for the time and observer of ``target``.

        Positions off the limb, and those of images without pointing, stay as they are.
        """
        if self is target or not (self.has_pointing and target.has_pointing):
            return positions
        carried = positions.copy()
        on_disk = np.abs(positions) < 0.999 * self.frame.angular_radius.to_value(u.arcsec)
        if on_disk.any():
            with propagate_with_solar_surface():
                seen = self.as_coordinates(positions[on_disk]).frame.transform_to(target.frame).spherical
            carried[on_disk] = seen.lon.wrap_at(180 * u.deg).arcsec + 1j * seen.lat.arcsec
        return carried

    def cube_wcs(self, wavelengths: Floats, *, in_air: bool) -> Any:
        """Return the WCS of an array (wavelength, row, column) on this grid, with ``wavelengths`` in Angstrom."""
        return spectral_wcs(self.cards, wavelengths, axis=3, in_air=in_air)

    def to_map(
        self,
        data: NDArray[Any],
        *,
        name: str,
        unit: u.UnitBase | str | None,
        cmap: str | Colormap,
        norm: Normalize | None = None,
        kind: MapKind | None = None,
        provenance: Mapping[str, Any],
    ) -> GenericMap:
        """
        Return ``data``, uncopied, as a Map on this grid; booleans become 0 and 1.

        ``name`` heads the title of a plot. ``kind`` decides how the Map is interpolated; by default whole numbers are
        classes and others are measured values. ``provenance`` maps FITS keywords of up to eight characters to the
        options used; `None` values are left out.
        """
        if data.shape != self.shape:
            raise ValueError(f"data has shape {data.shape}, but the grid has {self.shape}.")
        kind = kind or (MapKind.VALUES if data.dtype.kind == "f" else MapKind.CLASSES)
        cards = self.cards | {"BTYPE": card_value(name), KIND_KEY: kind.name, VERSION_KEY: __version__}
        cards |= {key.upper(): card_value(value) for key, value in provenance.items() if value is not None}
        if unit is not None:
            cards["BUNIT"] = unit_string(u.Unit(unit))
        smap = build_map(data, cards)
        smap.plot_settings["cmap"] = cmap
        if norm is not None:
            smap.plot_settings["norm"] = norm
        return smap
