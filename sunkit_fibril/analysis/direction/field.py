"""The direction of the fibrils in one Map, or in several."""

from collections.abc import Iterable, Iterator
from typing import Any

import astropy.units as u
import numpy as np
from matplotlib.colors import Normalize
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from sunpy.map import GenericMap, MapSequence

from sunkit_fibril._utils.colours import ORIENTATION
from sunkit_fibril._utils.errors import SpoiledDiskError
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.planes import as_map
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.analysis.direction.result import OrientationField
from sunkit_fibril.analysis.direction.texture import (
    CELL,
    ORDERS,
    Texture,
    Vectors,
    local_mean,
    measure_texture,
)
from sunkit_fibril.analysis.direction.windows import chance_variance, find_directions
from sunkit_fibril.fibrils.preprocess import Prepared, prepare_map
from sunkit_fibril.fibrils.working_image import MIN_WIDTH_PIXELS, resize_mask

# The seeing draws the image out alike over a Gaussian of this sigma, in arcsec, or in pixels if those are larger.
_SEEING_PATCH = 130
# In arcsec. Finer pixels are binned.
_FINEST_PIXEL = 0.1
# Cells are located exactly in another frame at about this many places along each axis, and the rest are interpolated.
_MESH = 128


def orientation_field(
    maps: GenericMap | MapSequence | Iterable[GenericMap], *, polarity: str = "dark", keep_spoiled: bool = False
) -> OrientationField:
    """
    Find the direction of the fibrils at every pixel, from the texture of the image and without tracing them.

    Parameters
    ----------
    maps : `~sunpy.map.GenericMap`, or several
        One image, of the full disk or at high resolution. Several images may be a list, a `~sunpy.map.MapSequence`,
        a `~sunkit_fibril.analysis.FrameSeries` or a generator; the last two keep only one in memory. They are matched
        to the first on the rotating Sun, and their evidence is added up with more weight on the sharper ones.
    polarity : {"dark", "bright"}, optional
        As for `trace_fibrils`. Broad features of the other sign, such as plage, are left out.
    keep_spoiled : bool, optional
        As for `trace_fibrils`. By default, a spoiled disk among several frames is skipped with a warning.

    Returns
    -------
    OrientationField
        Maps on the pixels of the first image that was used.

    Examples
    --------
    >>> import numpy as np
    >>> import sunkit_fibril as sf
    >>> scene = sf.data.simulate_fibrils(shape=(160, 160))
    >>> field = sf.orientation_field(scene.image)
    >>> shear = sf.shear_angle(field, *scene.magnetic_field()[:2])
    >>> round(np.nanmedian(shear.data) / 5) * 5
    15
    """
    frames = _prepared_frames(maps, polarity=polarity, keep_spoiled=keep_spoiled)
    home = next(frames)
    texture, count, total, grid = _texture_of(home), 1, 0.0, home.image.grid
    for frame in frames:
        total = total or _sharpness(texture)
        later = _carried(_texture_of(frame), frame, home)
        weight = _sharpness(later)
        total, count = total + weight, count + 1
        texture = Texture(*(mean + weight / total * (new - mean) for mean, new in zip(texture, later, strict=True)))
    # The seeing differs from frame to frame, so less of its fine pattern is left in their mean.
    patch = _SEEING_PATCH / min(home.working_pixel, 1) / CELL * np.sqrt(count)
    directions = find_directions(texture, _foreshortening(home, texture.weights.shape), patch)
    observed = home.traced & resize_mask(home.open, grid.shape)

    def on_pixels(cells: NDArray) -> NDArray[np.float32]:
        box = (0, 0, home.open.shape[1] / CELL, home.open.shape[0] / CELL)
        picture = Image.fromarray(cells.astype(np.float32)).resize(grid.shape[::-1], Image.Resampling.BILINEAR, box)
        return np.where(observed, np.asarray(picture), np.float32("nan"))

    found = on_pixels(directions.significant) >= 0.5
    vectors = on_pixels(directions.vectors.real)[found] + 1j * on_pixels(directions.vectors.imag)[found]
    angles = np.full(grid.shape, np.nan, np.float32)
    angles[found] = MapKind.ORIENTATION.angles(vectors, np.float32)
    errors = np.where(found, on_pixels(np.degrees(directions.error)), np.float32("nan"))
    coherence = on_pixels(np.abs(directions.vectors))
    common: dict[str, Any] = {"provenance": {"POLARITY": polarity, "FRAMES": count}}
    angular = {"unit": u.deg, **common}
    return OrientationField(
        grid.to_map(
            angles, name="Orientation", kind=MapKind.ORIENTATION, cmap=ORIENTATION, norm=Normalize(0, 180), **angular
        ),
        grid.to_map(errors, name="Orientation error", cmap="viridis", **angular),
        grid.to_map(coherence, name="Coherence", unit=u.one, cmap="cividis", norm=Normalize(0, 1), **common),
        grid.to_map(home.image.data, name="Image", kind=MapKind.IMAGE, unit=home.image.unit, cmap="gray", **common),
    )


def _prepared_frames(maps: Any, **options: Any) -> Iterator[Prepared]:
    maps = as_map(maps, "maps")
    maps = maps.maps if isinstance(maps, MapSequence) else maps
    if not isinstance(maps, Iterable) or isinstance(maps, GenericMap | str | np.ndarray):
        yield _prepared(maps, "maps", options)
        return
    spoiled, count = [], 0
    for count, frame in enumerate(maps, start=1):
        try:
            yield _prepared(frame, f"maps[{count - 1}]", options)
        except SpoiledDiskError as error:
            spoiled.append(str(error))
    if len(spoiled) == count:
        raise SpoiledDiskError(spoiled[0]) if spoiled else ValueError("maps is empty; give one Map or more.")
    if spoiled:
        warn(f"{len(spoiled)} of the {count} frames are spoiled, and were left out. The first: {spoiled[0]}")


def _prepared(frame: Any, name: str, options: dict[str, Any]) -> Prepared:
    smap = as_map(frame, name)
    pixel = max(SkyGrid.from_map(smap, name=name).pixel_size, _FINEST_PIXEL)
    return prepare_map(smap, min_width=MIN_WIDTH_PIXELS * pixel * u.arcsec, name=name, **options)


def _cell_pixels(frame: Prepared, rows: NDArray, columns: NDArray) -> tuple[NDArray, NDArray]:
    """Return the input pixels (x, y) at the centres of cells."""
    x, y = (
        (np.asarray(index) + 0.5) * CELL * zoom - 0.5
        for index, zoom in zip((columns, rows), frame.working.zoom, strict=True)
    )
    return x, y


def _texture_of(frame: Prepared) -> Texture:
    """Measure one frame, with directions on the sky."""
    padding = [(0, -size % CELL) for size in frame.open.shape]
    image, valid = np.pad(frame.working.intensity, padding, "edge"), np.pad(frame.open, padding)
    to_sky = frame.image.grid.pixel_matrix * frame.working.zoom / frame.working_pixel
    return _transformed(measure_texture(image, valid, frame.working.step), *to_sky[0] + 1j * to_sky[1])


def _foreshortening(frame: Prepared, shape: tuple[int, ...]) -> Vectors:
    """Return vectors along the limb, of length (1 - mu**2) / (1 + mu**2); zero if the disk's place is unknown."""
    if frame.disk is None:
        return np.zeros(shape, np.complex64)
    x, y = _cell_pixels(frame, *np.indices(shape))
    x_step, y_step = frame.disk.pixel_matrix[0] + 1j * frame.disk.pixel_matrix[1]
    radius = (frame.disk.to_sky(0, 0) + x * x_step + y * y_step) / frame.disk.solar_radius
    return (-(radius**2) / (2 - np.minimum(np.abs(radius), 1) ** 2)).astype(np.complex64)


def _transformed(texture: Texture, x_step: Any, y_step: Any) -> Texture:
    """Return a texture after a linear map that takes 1 to ``x_step`` and 1j to ``y_step``."""
    # A step v becomes a v + b conj(v), and the sums are those of v**2 and abs(v)**2.
    a, b = np.complex64((x_step - 1j * y_step) / 2), np.complex64((x_step + 1j * y_step) / 2)
    vectors, weights, harmonics = texture
    turned = a * a * vectors + b * b * vectors.conj() + 2 * a * b * weights
    weights = (np.abs(a) ** 2 + np.abs(b) ** 2) * weights + 2 * (a * b.conj() * vectors).real
    # The higher harmonics are only turned or mirrored.
    mirrored = np.abs(b) > np.abs(a)
    turns = np.exp(1j * ORDERS.astype(np.float32)[:, np.newaxis, np.newaxis] * np.angle(np.where(mirrored, b, a)))
    return Texture(turned, weights, np.where(mirrored, harmonics.conj(), harmonics) * turns)


def _carried(texture: Texture, frame: Prepared, home: Prepared) -> Texture:
    """Return the texture of a frame on the cells of ``home``, as it would look at that time."""
    grid, shape = frame.image.grid, -(-np.array(home.open.shape) // CELL)
    stride = max(shape) // _MESH + 1
    x, y = _cell_pixels(home, *np.indices(shape // stride + 2) * stride)
    located = home.image.grid.locate(grid, x, y, name="A later frame", own_name="the first")
    mesh = np.indices(shape) / stride
    x, y = (ndimage.map_coordinates(each, mesh, order=1) for each in located)
    cells = np.nan_to_num(
        [(y + 0.5) / frame.working.zoom[1] / CELL - 0.5, (x + 0.5) / frame.working.zoom[0] / CELL - 0.5], nan=-9
    )
    vectors, weights, *harmonics = (
        ndimage.map_coordinates(each, cells, order=1) for each in (*texture[:2], *texture.harmonics)
    )
    texture = Texture(vectors, weights, np.array(harmonics))
    if not texture.weights.any():
        raise ValueError(f"The frame of {grid.date} and the first do not overlap; check their pointing and dates.")
    # The rotation shears and foreshortens the surface. This is its Jacobian, from the frame's sky to that of home.
    steps = np.transpose([np.gradient(each)[::-1] for each in (x, y)], (2, 3, 0, 1))
    steps = np.where(np.isfinite(steps).all(axis=(2, 3), keepdims=True), steps, np.eye(2))
    jacobian = home.image.grid.pixel_matrix * home.working.zoom * CELL @ np.linalg.inv(grid.pixel_matrix @ steps)
    x_step, y_step = np.moveaxis(jacobian[..., 0, :] + 1j * jacobian[..., 1, :], -1, 0)
    return _transformed(texture, x_step, y_step)


def _sharpness(texture: Texture) -> float:
    """Return the best weight of a frame, its signal over its variance. Poor seeing lowers one and raises the other."""
    variance, sigma = chance_variance(texture.vectors, texture.weights), 3
    near, far = (local_mean(texture.vectors, texture.weights, size) for size in (sigma, 4 * sigma))
    chance = variance / (4 * np.pi * sigma**2)
    power = np.average(np.abs(near - far) ** 2, weights=texture.weights + 1e-9)
    return float(np.sqrt(max(power - chance, chance / 2)) / variance)
