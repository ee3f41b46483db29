"""Maps and cubes read along fibrils, or along a path that the user gives."""

from functools import partial
from typing import TYPE_CHECKING

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.nddata import StdDevUncertainty
from astropy.table import QTable
from ndcube import NDCube
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril._utils.curves import Curves, starts_of
from sunkit_fibril._utils.labels import rows_of
from sunkit_fibril._world.cube.spectra import Spectra, unpack_cube
from sunkit_fibril._world.cuts import distance_wavelength_wcs
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import check_map, quantity_of
from sunkit_fibril._world.paths import follow_path, grid_for_paths
from sunkit_fibril._world.planes import accepts_planes
from sunkit_fibril.analysis._lookup import Corners, Interpolation, interpolate, located, read_at, strip_offsets
from sunkit_fibril.analysis._points import group_means, pixels_of, points_of
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.io.result_table import ResultTable
from sunkit_fibril.spectra.lines.cloud.background import profile_around
from sunkit_fibril.spectra.lines.maps import check_line_result

if TYPE_CHECKING:
    from sunkit_fibril.spectra.lines.cloud.fit import CloudFit
    from sunkit_fibril.spectra.lines.fit import LineFit
    from sunkit_fibril.spectra.lines.measures.measure import LineMeasures
    from sunkit_fibril.spectra.som.segmentation import SpectralSegmentation


@accepts_planes
def sample_map(
    tracing: FibrilTracing | SkyCoord,
    smap: GenericMap,
    label: int | None = None,
    *,
    width: u.Quantity | None = None,
    interpolation: Interpolation = "auto",
) -> QTable:
    """
    Read a Map along fibrils, or along a path.

    Parameters
    ----------
    tracing : `~sunkit_fibril.FibrilTracing` or `~astropy.coordinates.SkyCoord`
        The fibrils, or the corners of a path. A path is read along straight segments, about once a pixel.
    smap : `~sunpy.map.GenericMap`
        Any Map, on any grid, such as ``fit.velocity`` or ``segmentation.labels``. One from another time or
        observer is matched on the rotating Sun.
    label : int, optional
        One fibril. By default, all of them.
    width : `~astropy.units.Quantity`, optional
        The width of a strip to average across. Angles are averaged axially, and classes give the commonest.
    interpolation : {"auto", "linear", "nearest"}, optional
        "auto" takes the nearest pixel for angles, which wrap at 180 or 360 deg, and for whole numbers without a unit,
        which may be classes. It is linear for everything else.

    Returns
    -------
    `~astropy.table.QTable`
        One row for each point, with its ``label``, ``distance`` along the fibril, ``x`` and ``y`` in the traced image,
        and ``value``, in the Map's unit and NaN where it has none. For a path, ``label`` is 0, and ``x`` and
        ``y`` are pixels of ``smap``.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> scene = sf.data.simulate_fibrils(shape=(128, 128))
    >>> tracing = sf.trace_fibrils(scene.image, method="threshold")
    >>> sample_map(tracing, scene.magnetic_field()[2], label=1)["value"].unit
    Unit("G")
    """
    check_map(smap, "smap")
    points, x, y = _along(tracing, label, smap, "smap", width)
    profile = ResultTable(points["label", "distance", "x", "y"], meta={"quantity": quantity_of(smap, "Value")})
    profile["value"] = interpolate(smap, x, y, interpolation)
    return profile


def sample_cube(
    tracing: FibrilTracing | SkyCoord, cube: NDCube, label: int | None = None, *, width: u.Quantity | None = None
) -> NDCube:
    """
    Read the spectra along one fibril, or along a path.

    Parameters
    ----------
    tracing : `~sunkit_fibril.FibrilTracing` or `~astropy.coordinates.SkyCoord`
        The fibrils, or the corners of a path.
    cube : `~ndcube.NDCube`
        A scan, on any grid. Only the rows at and near the fibril are read.
    label : int, optional
        The fibril. A path needs none.
    width : `~astropy.units.Quantity`, optional
        The width of a strip to average across.

    Returns
    -------
    `~ndcube.NDCube`
        Distance along the fibril by rising wavelength, interpolated linearly on the sky. It is NaN and masked
        where the scan has no data, and has an uncertainty if the scan has one. ``meta["background"]`` is the
        mean profile of the surrounding pixels that hold no fibril.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> import astropy.units as u
    >>> image = sf.data.simulate_fibrils(shape=(128, 128)).image
    >>> cube = sf.make_cube([image, image * 0.5, image], [6562, 6563, 6564] * u.AA)
    >>> sample_cube(sf.trace_fibrils(image, method="threshold"), cube, 1).data.shape[1]
    3
    """
    if label is None and isinstance(tracing, FibrilTracing):
        raise TypeError("label is None; choose one fibril from tracing.catalog['label'].")
    spectra = unpack_cube(cube)
    points, x, y = _along(tracing, label, spectra.grid, "cube", width)
    corners = Corners.around(x, y, spectra.grid.shape)
    values = _corner_spectra(spectra, corners, spectra.read(corners.box[0]))
    data = np.transpose([corners.linear(plane) for plane in values]).astype(np.float32)
    uncertainty = None
    if spectra.has_uncertainty:
        errors = _corner_spectra(spectra, corners, spectra.read_uncertainty(corners.box[0]))
        # A pixel that a strip meets twice counts as one, because its error is the same both times.
        pooled = corners.pooled(corners.rows * spectra.grid.shape[1] + corners.columns)
        shares = np.array([pooled.shares(plane) for plane in values])
        uncertainty = StdDevUncertainty(np.linalg.norm(np.where(shares == 0, 0, shares * errors), axis=1).T)
    distances = points["distance"].to_value(u.arcsec).astype(float)
    wcs = distance_wavelength_wcs(distances, spectra.wavelengths, in_air=spectra.in_air, rest=spectra.rest_wavelength)
    meta = {"label": int(label or 0), "background": profile_around(spectra, corners.box)}
    return NDCube(data, wcs, uncertainty=uncertainty, mask=np.isnan(data), unit=cube.unit, meta=meta)


def catalog_with_spectra(
    tracing: FibrilTracing,
    *,
    fit: "LineFit | LineMeasures | CloudFit | None" = None,
    segmentation: "SpectralSegmentation | None" = None,
) -> QTable:
    """
    Return a copy of the catalog with the mean line parameters, or the spectral class, of each fibril.

    Parameters
    ----------
    tracing : `~sunkit_fibril.FibrilTracing`
        The fibrils.
    fit : `~sunkit_fibril.LineFit`, `~sunkit_fibril.LineMeasures` or `~sunkit_fibril.CloudFit`, optional
        Adds the mean of each main Map along the fibril. A line fit gives ``line_depth``, ``line_width`` and
        ``velocity``, and with the reversal model also ``emission_height``, ``emission_width`` and
        ``emission_velocity``. The measures give ``core_intensity``, ``core_width``, ``core_velocity`` and
        ``cog_velocity``. A cloud fit gives ``optical_depth``, ``source_function``, ``doppler_width`` and ``velocity``.
        All add ``fit_share``, the fraction of the fibril that has a valid result. Where it is 0, the means are NaN.
        A tracing from `~sunkit_fibril.trace_scan` keeps its own ``velocity``, and the fit's is ``fit_velocity``.
    segmentation : `~sunkit_fibril.SpectralSegmentation`, optional
        Adds ``dominant_class``, the commonest class (0 if there is none), and ``class_share``, the fraction of
        the fibril that it covers.

    Returns
    -------
    `~astropy.table.QTable`

    Examples
    --------
    >>> import numpy as np
    >>> import sunkit_fibril as sf
    >>> import astropy.units as u
    >>> image = sf.data.simulate_fibrils(shape=(96, 96)).image
    >>> offsets = np.linspace(-1.5, 1.5, 17)
    >>> spectra = np.multiply.outer(1 - 0.7 * np.exp(-2 * offsets**2), image.data)
    >>> cube = sf.make_cube(spectra, (6562.8 + offsets) * u.AA, scale=0.1 * u.arcsec / u.pix)
    >>> catalog = catalog_with_spectra(sf.trace_fibrils(image, method="threshold"), fit=sf.fit_line(cube))
    >>> catalog["line_width"][0].round(2)
    <Quantity 1.18 Angstrom>
    """
    points = points_of(tracing)
    if fit is None and segmentation is None:
        raise TypeError(
            "Give fit=, the result of a line fit or measurement, or segmentation=, that of segment_spectra, or both."
        )
    catalog = tracing.catalog.copy()
    rows, count = rows_of(catalog["label"], points["label"]), len(catalog)
    read = partial(read_at, tracing.grid, *pixels_of(points), target_name="the fibrils")
    if fit is not None:
        along = {name: read(getattr(fit, name), "linear", name="fit") for name in check_line_result(fit).main_maps}
        for name, values in along.items():
            # The catalog already has the fibril's own width.
            column = f"line_{name}" if name in ("depth", "width") else name
            if column == "velocity" and "velocity_error" in catalog.colnames:
                column = "fit_velocity"
            catalog[column] = group_means(rows, values.value, count) * values.unit
        catalog["fit_share"] = group_means(rows, np.isfinite(along[fit.main_maps[0]].value), count)
    if segmentation is not None:
        classes = np.nan_to_num(read(segmentation.labels, "nearest", name="segmentation").value).astype(int)
        votes = np.zeros((count, classes.max(initial=0) + 1), dtype=int)
        np.add.at(votes, (rows, classes), classes > 0)
        catalog["dominant_class"] = votes.argmax(axis=1)
        catalog["class_share"] = votes.max(axis=1) / np.bincount(rows, minlength=count)
    return catalog


def _along(
    tracing: FibrilTracing | SkyCoord,
    label: int | None,
    source: GenericMap | SkyGrid,
    name: str,
    width: u.Quantity | None,
) -> tuple[QTable, NDArray, NDArray]:
    """Return the points of fibrils or of a path, and the columns and rows of ``source`` at which each is read."""
    if isinstance(tracing, SkyCoord):
        if label is not None:
            raise TypeError(f"label is {label!r}, but a path has no labels; leave it out.")
        like = source if isinstance(source, SkyGrid) else grid_for_paths(source, tracing)
        grid, distances, positions = follow_path(tracing, like, step=like.pixel_size)
        points, what = QTable({"label": np.zeros(len(distances), np.int32), "distance": distances * u.arcsec}), "path"
        x, y = grid.to_pixels(positions)
        points["x"], points["y"] = grid.locate(source, x, y, name=name, own_name=what) * u.pix
    else:
        points, grid, like = points_of(tracing, label), tracing.grid, tracing.grid
        (x, y), what = pixels_of(points), "the fibrils" if label is None else f"fibril {label}"
    if width is not None and len(points):
        counts = np.unique(points["label"], return_counts=True)[1]
        curves = Curves([1, 1j] @ grid.pixel_matrix @ [x, y], starts_of(counts))
        across, offsets = grid.pixel_steps(1j * curves.tangents()), strip_offsets(width, like)
        x, y = x + offsets * across[0], y + offsets * across[1]
    return points, *located(source, grid, x, y, name=name, target_name=what)


def _corner_spectra(spectra: Spectra, corners: Corners, block: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return (wavelength, corner, point) from the ``block`` of rows that holds the corners."""
    rows = np.clip(corners.rows - corners.box[0].start, 0, block.shape[1] // spectra.grid.shape[1] - 1)
    values = block[:, rows * spectra.grid.shape[1] + corners.columns]
    for band in spectra.shift_bands():
        if len(wavelengths := spectra.wavelengths[band]) < 2 or (shifts := spectra.wavelength_shifts(band)) is None:
            continue
        for corner, point in np.ndindex(rows.shape):
            own = wavelengths + shifts[corners.rows[corner, point], corners.columns[corner, point]]
            values[band, corner, point] = np.interp(wavelengths, own, values[band, corner, point], np.nan, np.nan)
    return values
