"""Simulated H-alpha images whose fibrils have known positions and angles."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable
from astropy.time import Time
from matplotlib.colors import CenteredNorm, Colormap
from numpy.typing import NDArray
from sunpy.coordinates import HeliographicStonyhurst, Helioprojective
from sunpy.map import GenericMap, make_fitswcs_header

from sunkit_fibril._utils.angles import axial, axial_direction
from sunkit_fibril._utils.colours import ORIENTATION
from sunkit_fibril._utils.rng import Rng
from sunkit_fibril._utils.validation import positive_value, to_value
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.data.simulate.layouts import (
    BRIGHT_STREAKS,
    CANOPY,
    Fibril,
    Region,
    along_field,
    apart,
    in_layers,
    make_region,
)
from sunkit_fibril.data.simulate.render import Camera, Sky, make_texture, render

_DATE = "2020-06-06T12:00:00"
_LINE_CENTRE = 6562.8 * u.AA
_SCALE = 0.1 * u.arcsec / u.pix


@dataclass(frozen=True, eq=False)
class FibrilScene:
    """
    A simulated image with its true fibrils, as made by `simulate_fibrils`.

    Examples
    --------
    >>> scene = simulate_fibrils(shape=(96, 96))
    >>> scene.image.data.shape
    (96, 96)
    >>> scene.points.colnames
    ['label', 'x', 'y', 'distance', 'orientation', 'curvature', 'width', 'contrast']
    """

    _sky: Sky = field(repr=False)
    _camera: Camera = field(repr=False)
    _centre: SkyCoord = field(repr=False)
    _noise: float = field(repr=False)
    _noise_seed: int = field(repr=False)
    #: Draws other fibrils and streaks in the same magnetic field.
    _lay_out: Callable[[np.random.Generator], tuple[tuple[Fibril, ...], ...]] = field(repr=False)
    #: A pointing error, of which the header knows nothing.
    _shift: complex = field(default=0j, repr=False)

    @cached_property
    def image(self) -> GenericMap:
        """The intensity, which is 1 in the quiet Sun."""
        data = render(self._sky, self._camera, self._shift)
        data += self._noise * np.random.default_rng(self._noise_seed).standard_normal(data.shape)
        return self._to_map(data.astype(np.float32), "Simulated intensity", "gray", kind=MapKind.IMAGE)

    @cached_property
    def points(self) -> QTable:
        """
        The true centre lines inside the image, in order and at most a quarter of the typical width apart.

        ``x`` and ``y`` are in pixels, ``distance`` is measured along the fibril, and ``orientation`` is on the sky.
        ``width`` (FWHM) and ``contrast`` include the blurring by the seeing.
        """
        parts = [self._describe(fibril) for fibril in self._sky.fibrils]
        columns = np.concatenate([np.empty((8, 0)), *parts], axis=1)
        label, *rest = columns[:, np.all(np.abs(columns[1:3].T - self._camera.centre) < self._camera.centre + 0.5, 1)]
        return QTable(
            [label.astype(np.int32), *rest],
            names=["label", "x", "y", "distance", "orientation", "curvature", "width", "contrast"],
            units=[None, u.pix, u.pix, u.arcsec, u.deg, 1 / u.arcsec, u.arcsec, None],
        )

    @cached_property
    def labels(self) -> GenericMap:
        """The label of each fibril on its one-pixel-wide true centre line, and 0 elsewhere."""
        labels = np.nan_to_num(self._draw(self.points["label"])).astype(np.int32)
        return self._to_map(labels, "True fibrils", "nipy_spectral", kind=MapKind.LINES)

    @cached_property
    def orientation(self) -> GenericMap:
        """The true orientation on the centre lines, and NaN elsewhere."""
        angles = axial(self._draw(np.unwrap(self.points["orientation"].value, period=180)))
        return self._to_map(angles, "True orientation", ORIENTATION, u.deg, MapKind.ORIENTATION)

    def magnetic_field(self) -> tuple[GenericMap, GenericMap, GenericMap]:
        """
        Return the potential field of the sunspot and its plage, as west, north and line-of-sight components.

        In the "sunspot" layout, each fibril is turned from this field by the scene's ``shear``.
        """
        horizontal, vertical = self._sky.region.field(self._camera.positions() - self._shift)
        parts = {"west": horizontal.real, "north": horizontal.imag, "line of sight": vertical}
        west, north, los = (self._to_map(part, f"Field, {name}", "RdBu_r", u.G) for name, part in parts.items())
        for smap in (west, north, los):
            smap.plot_settings["norm"] = CenteredNorm()
        return west, north, los

    def observe(self, *, scale: u.Quantity, shape: tuple[int, int] | None = None) -> "FibrilScene":
        """
        Return the same scene as a camera with different pixels would see it.

        Parameters
        ----------
        scale : `~astropy.units.Quantity`
            The size of the new pixels, in any form that `simulate_fibrils` accepts.
        shape : tuple of int, optional
            The numbers of rows and columns. By default there are just enough to hold the whole scene.

        Examples
        --------
        >>> import astropy.units as u
        >>> scene = simulate_fibrils(shape=(64, 96))
        >>> scene.observe(scale=[[0, -0.05], [0.05, 0]] * u.arcsec / u.pix).image.data.shape
        (192, 128)
        """
        matrix = _pixel_matrix(scale)
        if shape is None:
            extent = np.abs(np.linalg.inv(matrix)) @ (self._sky.size.real, self._sky.size.imag)
            shape = (int(np.ceil(extent[1] - 1e-6)), int(np.ceil(extent[0] - 1e-6)))
        return replace(self, _camera=Camera(shape, matrix))

    def _describe(self, fibril: Fibril) -> NDArray[np.float64]:
        width, tangents = self._sky.seen_width(fibril), fibril.tangents
        return np.array(
            np.broadcast_arrays(
                fibril.label,
                *self._camera.to_pixels(fibril.points + self._shift),
                np.cumsum(np.abs(np.diff(fibril.points, prepend=fibril.points[0]))),
                axial_direction(tangents.real, tangents.imag),
                np.abs(fibril.curvature),
                width,
                fibril.depth * fibril.width / width,
            )
        )

    def _draw(self, values: NDArray) -> NDArray[np.float64]:
        """Mark the nearest pixel wherever a line crosses a row or a column, which gives a thin, unbroken line."""
        image = np.full(self._camera.shape, np.nan)
        if len(values) == 0:
            return image
        label, pixels = np.asarray(self.points["label"]), np.array([self.points[axis].value for axis in "xy"])
        joined = (np.diff(label) == 0) & (np.diff(self.points["distance"].value) < self._sky.cell / 4)
        start, step = pixels[:, :-1][:, joined], np.diff(pixels)[:, joined]
        for first, stride in zip(start, step, strict=True):
            lowest, highest = np.sort([first, first + stride], axis=0)
            for ahead in range(int(np.abs(stride).max(initial=0)) + 1):
                line = np.ceil(lowest) + ahead
                crosses = line < highest
                share = (line - first)[crosses] / stride[crosses]
                x, y = np.round(start[:, crosses] + share * step[:, crosses]).astype(int)
                image[y, x] = np.interp(np.flatnonzero(joined)[crosses] + share, np.arange(len(values)), values)
        return image

    @cached_property
    def _grid(self) -> SkyGrid:
        steps = np.linalg.norm(self._camera.matrix, axis=0)
        header = make_fitswcs_header(
            self._camera.shape,
            self._centre,
            scale=steps * u.arcsec / u.pix,
            rotation_matrix=self._camera.matrix / steps[:, np.newaxis],
            wavelength=_LINE_CENTRE,
        )
        return SkyGrid.from_header(header, self._camera.shape)

    def _to_map(
        self,
        data: NDArray,
        name: str,
        cmap: str | Colormap,
        unit: u.UnitBase | None = None,
        kind: MapKind | None = None,
    ) -> GenericMap:
        return self._grid.to_map(data, kind=kind, name=name, unit=unit, cmap=cmap, provenance={"SIMULATE": True})


def simulate_fibrils(
    *,
    shape: tuple[int, int] = (256, 256),
    scale: u.Quantity = _SCALE,
    layout: Literal["sunspot", "canopy", "separate"] = "sunspot",
    count: int | None = None,
    contrast: float = 0.25,
    width: u.Quantity = 0.45 * u.arcsec,
    seeing: u.Quantity = 0.15 * u.arcsec,
    noise: float = 0.01,
    texture: float = 0.06,
    shear: u.Quantity = 15 * u.deg,
    rng: Rng = 0,
) -> FibrilScene:
    """
    Simulate an H-alpha image of curved fibrils on a mottled background, at disk centre.

    The scene is defined on the sky, so `FibrilScene.observe` can show it again on other pixels.

    Parameters
    ----------
    shape : tuple of int, optional
        The numbers of rows and columns.
    scale : `~astropy.units.Quantity`, optional
        The size of a pixel, or two sizes, for x and y. For a rotated or mirrored image, give a 2 x 2 matrix that
        converts a step in (column, row) to one in (west, north), like the ``CD`` matrix of FITS.
    layout : {"sunspot", "canopy", "separate"}, optional
        "sunspot" lays fibrils side by side along the magnetic field of a spot and its plage. "canopy" is more like
        the real chromosphere: crowded threads of many widths and lengths, which vary in depth, under broad bundles
        and fibrils that cross them. "separate" has no spot: lines, arcs and hooks lie at all angles, clear of each
        other and of the edge.
    count : int, optional
        The greatest number of fibrils. By default, as many as fit.
    contrast : float, optional
        The typical depth of a fibril, as a fraction of the background. Negative values give bright fibrils.
    width : `~astropy.units.Quantity`, optional
        The typical FWHM of a fibril. Except in a canopy, fibrils are 7 to 22 times longer than this, and their depths
        and widths vary by up to 25%.
    seeing : `~astropy.units.Quantity`, optional
        The FWHM of the Gaussian blur that widens and weakens the fibrils.
    noise, texture : float, optional
        The standard deviations of the pixel noise and of the mottling, divided by the quiet-Sun intensity.
    shear : `~astropy.units.Quantity`, optional
        The orientation of the fibrils minus that of the magnetic field, in the "sunspot" layout.
    rng : int or `numpy.random.Generator`, optional
        The random seed or generator.

    Returns
    -------
    FibrilScene
        The image, with its true centre lines, orientations and magnetic field.

    Examples
    --------
    >>> scene = simulate_fibrils(shape=(128, 128), layout="separate", count=3)
    >>> int(scene.labels.data.max())
    3
    """
    if layout not in ("sunspot", "canopy", "separate"):
        raise ValueError(f"layout is {layout!r}; choose 'sunspot', 'canopy' or 'separate'.")
    if len(shape) != 2 or min(shape) < 1:
        raise ValueError(f"shape is {shape}; give the numbers of rows and columns.")
    if not abs(contrast) < 0.8:
        raise ValueError(f"contrast is {contrast}; give a share of the background between -0.8 and 0.8.")
    if count is not None and count < 0:
        raise ValueError(f"count is {count}; give zero or more, or None for as many as fit.")
    camera = Camera((shape[0], shape[1]), _pixel_matrix(scale))
    typical = positive_value(width, u.arcsec, "width")
    if not typical >= np.linalg.norm(camera.matrix, axis=0).min():
        raise ValueError(f"width is {width}, less than a pixel; give a width of a few pixels at this scale.")
    generator = np.random.default_rng(rng)
    size = complex(*np.abs(camera.matrix) @ shape[::-1])
    region = make_region(size, to_value(shear, u.rad, "shear"), generator)
    spotted = layout != "separate"
    lay_out = partial(_lay_out, layout, region, size, typical, contrast, texture, count)
    fibrils, streaks = lay_out(generator)
    mottling = make_texture(size, typical, texture, region if spotted else None, generator)
    blur = positive_value(seeing, u.arcsec, "seeing", allow_zero=True)
    sky = Sky(size, fibrils, region, spotted, mottling, typical, blur, streaks)
    return FibrilScene(sky, camera, sky_position(0j, Time(_DATE)), noise, int(generator.integers(2**63)), lay_out)


def _lay_out(
    layout: str,
    region: Region,
    size: complex,
    width: float,
    contrast: float,
    texture: float,
    count: int | None,
    rng: np.random.Generator,
) -> tuple[tuple[Fibril, ...], tuple[Fibril, ...]]:
    """Return the fibrils of a scene, and the streaks of its background."""
    if layout == "canopy":
        fibrils = in_layers(CANOPY, region, size, width, contrast, rng)[:count]
        streaks = in_layers(BRIGHT_STREAKS, region, size, width, -np.copysign(1.5 * texture, contrast), rng)
        return tuple(fibrils), tuple(streaks)
    curves = apart(size, width, rng) if layout == "separate" else along_field(region, size, width, rng)
    return tuple(
        Fibril(label, points, *(rng.uniform(0.75, 1.25, 2) * (width, contrast)))
        for label, points in enumerate(curves[:count], start=1)
    ), ()


def sky_position(position: complex, date: Time) -> SkyCoord:
    """Return a position in arcsec as the simulated observer sees it."""
    observer = HeliographicStonyhurst(0 * u.deg, 0 * u.deg, 1 * u.AU, obstime=date)
    frame = Helioprojective(observer=observer, obstime=date)
    return SkyCoord(position.real * u.arcsec, position.imag * u.arcsec, frame=frame)


def _pixel_matrix(scale: u.Quantity) -> NDArray[np.float64]:
    steps = to_value(scale, u.arcsec / u.pix, "scale")
    matrix = np.eye(2) * steps if np.shape(steps) in ((), (2,)) else steps
    if np.shape(matrix) != (2, 2) or not 0 < abs(np.linalg.det(matrix)) < np.inf:
        raise ValueError(f"scale is {scale}; give one angle a pixel, two, or a 2 x 2 matrix that has an inverse.")
    return matrix
