"""Trace the core and the wings of a scan, and make one tracing of them."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import astropy.units as u
import numpy as np
from ndcube import NDCube
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril._utils.rng import Rng, draw_seed
from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril._world.maps import KIND_KEY, with_data
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.analysis.scans.bands import Bands, bin_planes
from sunkit_fibril.analysis.scans.columns import SpectralColumns
from sunkit_fibril.analysis.scans.merging import join_by_spectrum, merge
from sunkit_fibril.analysis.scans.profiles import read_profiles
from sunkit_fibril.fibrils.editing.extraction import extract, working_pixel
from sunkit_fibril.fibrils.editing.rebuild import EVIDENCE_MAPS, LINE_MAPS, rebuild
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.fibrils.trace import natural_min_width, trace_fibrils
from sunkit_fibril.spectra.lines.setup import LineSetup, open_cube


def trace_scan(
    cube: NDCube,
    *,
    window: u.Quantity | Literal["all"] | None = None,
    rest_wavelength: u.Quantity | None = None,
    normalise_planes: Any = False,
    samples: int = 50,
    polarity: str = "dark",
    model: str | os.PathLike[str] | None = None,
    threshold: float = 0.5,
    min_width: u.Quantity | None = None,
    off_limb: bool = False,
    keep_spoiled: bool = False,
    clean: bool = True,
    align: bool = True,
    device: str | None = None,
    rng: Rng = 0,
) -> FibrilTracing:
    """
    Find the fibrils of a whole scan, each once, with the wavelengths at which it is seen and its Doppler velocity.

    The planes are binned into bands across the core and the wings. These are traced, and curves that coincide are
    merged. The velocity comes from the cloud model, with the solver and the background of `fit_cloud`.

    Parameters
    ----------
    cube : `~ndcube.NDCube`
        A scan with at least three wavelengths, as for `fit_line`. Velocities need five.
    window : `~astropy.units.Quantity` or "all", optional
        The wavelengths to use, as for `fit_line`. The default reaches about 1.5 times the line's FWHM from its centre.
    rest_wavelength : `~astropy.units.Quantity`, optional
        The zero of velocity. The default is the cube's own, or else the centre of the line in the mean profile.
    normalise_planes, align
        As for `fit_line`. Planes that were each scaled on their own are traced in any case, but by default get no
        velocities.
    min_width : `~astropy.units.Quantity`, optional
        As for `trace_fibrils`. One value serves all bands; by default it suits the sharpest.
    samples, polarity, model, threshold, off_limb, keep_spoiled, clean, device, rng
        As for `trace_fibrils`.

    Returns
    -------
    FibrilTracing
        Its catalog also has ``wavelength``, ``wavelength_min``, ``wavelength_max``, ``velocity``, ``velocity_error``
        and ``wing``; see :ref:`scan-catalog`. Its ``image`` shows, in each pixel, the band of greatest contrast.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> scan = sf.data.simulate_fibril_scan(shape=(128, 128), count=3)
    >>> tracing = sf.trace_scan(scan.cube)
    >>> len(tracing), tracing.catalog["velocity"].unit
    (3, Unit("km / s"))
    >>> blue_excursions = tracing[tracing.catalog["wing"] == -1]
    """
    spectra, bright = open_cube(cube, align)[1], polarity == "bright"
    line = "auto" if bright or off_limb else "absorption"
    setup = LineSetup(spectra, window, rest_wavelength, None, line, normalise_planes, clean)
    bands = bin_planes(setup, whole_window=window is not None)
    spectral = SpectralColumns(setup, bright, bands.have_spectra)
    cards = {"BANDS": len(bands.wavelengths), "WINDOW1": setup.wavelengths[0], "WINDOW2": setup.wavelengths[-1]}
    cards |= {"OUTLIERS": setup.outliers, "PLNSHIFT": spectra.plane_shift, "NORMPLAN": setup.normalised or None}
    cards |= {"VELZERO": spectral.rest if np.isfinite(spectral.rest) else None, "VELZSRC": spectral.source}
    cards["WIDTHSRC"] = "image" if min_width is None else "argument"
    options: dict[str, Any] = {"samples": samples, "polarity": polarity, "model": model, "threshold": threshold}
    options |= {"clean": clean, "off_limb": off_limb, "keep_spoiled": keep_spoiled, "device": device}
    options |= {
        "rng": draw_seed(rng),
        "min_width": _natural_width(setup, bands, options) if min_width is None else min_width,
    }
    to_map = partial(_to_map, setup)
    tracing, traced = _trace_layers(bands, lambda layer: trace_fibrils(to_map(bands.layer(layer, bright)), **options))
    curves = merge(traced, step := working_pixel(tracing))
    curves, columns = _measure_spectra(spectral, curves, step)

    # Widths and contrasts are measured where the contrast is greatest. Labels run from the blue wing to the red.
    homes = np.abs(columns["wavelength"].value[:, None] - bands.wavelengths).argmin(axis=1)
    labels = np.argsort(np.argsort(homes, kind="stable")) + 1
    for band in np.unique(homes):
        chosen = curves.with_properties(label=labels).select(homes == band)
        tracing = rebuild(replace(tracing, image=to_map(bands.images[band])), np.arange(len(tracing)), chosen)

    image = with_data(tracing.mask, bands.composite(bright))
    image.meta["btype"], image.plot_settings = "Greatest contrast in the scan", to_map(image.data).plot_settings
    image.meta[KIND_KEY] = MapKind.IMAGE.name
    tracing = spectral.add_to(replace(tracing, image=image), labels, columns)
    for name in (*LINE_MAPS, *EVIDENCE_MAPS, "image"):
        getattr(tracing, name).meta.update({key: value for key, value in cards.items() if value is not None})
    return tracing


def natural_scan_width(cube: NDCube, options: dict[str, Any]) -> u.Quantity:
    """Return the ``min_width`` at which a scan is traced by default."""
    window = options["window"]
    setup = LineSetup(unpack_cube(cube), window)
    return _natural_width(setup, bin_planes(setup, whole_window=window is not None), options)


def _natural_width(setup: LineSetup, bands: Bands, options: dict[str, Any]) -> u.Quantity:
    """Return that of the sharpest of the two outer bands and the middle one."""
    some = np.unique([0, len(bands.images) // 2, len(bands.images) - 1])
    return min(natural_min_width(_to_map(setup, image), options) for image in bands.images[some])


def _to_map(setup: LineSetup, image: NDArray[np.float32]) -> GenericMap:
    grid, unit = setup.spectra.grid, setup.spectra.unit
    return grid.to_map(image, name="Traced image", kind=MapKind.IMAGE, unit=unit, cmap="gray", provenance={})


def _trace_layers(bands: Bands, trace: Callable[[NDArray[np.intp]], FibrilTracing]) -> tuple[FibrilTracing, Curves]:
    """Return a tracing without fibrils, whose probability is the greatest of any layer, and the curves of all."""
    traced, empty = [], None
    with progress_bar(len(bands.layers), "Tracing", unit="image") as bar:
        for layer in bands.layers:
            tracing = trace(layer)
            catalog = tracing.catalog
            prominence = np.fmax(catalog["contrast"].value, 1e-3) * catalog["length"].value
            traced.append(extract(tracing, catalog["label"]).with_properties(prominence=prominence))
            if empty is None:
                empty = replace(tracing[:0], cleaning={})
            empty.cleaning.update({key: empty.cleaning.get(key, 0) + count for key, count in tracing.cleaning.items()})
            likelier = np.isnan(empty.probability.data) | (tracing.probability.data > empty.probability.data)
            for name in EVIDENCE_MAPS:
                np.copyto(getattr(empty, name).data, getattr(tracing, name).data, where=likelier)
            bar.update()
    assert empty is not None
    return empty, Curves.concatenate(traced)


def _measure_spectra(spectral: SpectralColumns, curves: Curves, step: float) -> tuple[Curves, dict[str, Any]]:
    """Return the whole fibrils that lie in the chromosphere, and their columns."""
    if not curves:
        return curves, spectral.measure(curves, None, step)
    profiles = read_profiles(spectral.setup, curves, spectral.bright, step)
    if len(joined := join_by_spectrum(curves, profiles.contrast, step)) < len(curves):
        curves, profiles = joined, read_profiles(spectral.setup, joined, spectral.bright, step)
    columns, kept = spectral.measure(curves, profiles, step), profiles.chromospheric
    return curves.select(kept), {name: values[kept] for name, values in columns.items()}
