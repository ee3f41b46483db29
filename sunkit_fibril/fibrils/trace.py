"""Trace the fibrils of a Map."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import astropy.units as u
import numpy as np
from sunpy.map import GenericMap

from sunkit_fibril._utils.rng import Rng, draw_seed
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.fibrils.assemble import assemble
from sunkit_fibril.fibrils.centrelines.fitting import ORIENTATION_FITS
from sunkit_fibril.fibrils.detect import crest_fibrils
from sunkit_fibril.fibrils.preprocess import label_width, prepare_map
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.fibrils.threshold import threshold_skeleton

_MOST_SAMPLES = 10_000


def trace_fibrils(
    smap: GenericMap,
    *,
    samples: int = 50,
    polarity: str = "dark",
    method: str = "network",
    model: str | os.PathLike[str] | None = None,
    threshold: float = 0.5,
    min_width: u.Quantity | None = None,
    orientation_fit: str = "parametric",
    off_limb: bool = False,
    keep_spoiled: bool = False,
    clean: bool = True,
    device: str | None = None,
    rng: Rng = 0,
) -> FibrilTracing:
    """
    Find the fibrils in an image, with their uncertainties, orientations and a catalog.

    Parameters
    ----------
    smap : `~sunpy.map.GenericMap`
        The image, at any gain and offset. Masked and non-finite pixels and flat padding are left out.
        So is the sky, if the Map has pointing or shows the whole Sun.
    samples : int, optional
        The number of Monte Carlo samples of the network's weights, and of whole tracings.
    polarity : {"dark", "bright"}, optional
        Dark fibrils, as in H-alpha, or bright ones, as in Ca II and line-width maps.
    method : {"network", "fibrilnet", "threshold"}, optional
        "network" traces whole fibrils of any width, through crossings and gaps. "fibrilnet" marks the short, thin
        pieces that the labels of Jiang et al. (2021) mark, for comparison with that paper. "threshold" needs no
        torch, but gives no uncertainties and cannot tell fibrils from noise.
    model : path-like, optional
        A file from `train`, to use in place of the shipped weights. Its architecture decides between the first
        two methods.
    threshold : float, optional
        The confidence that a fibril must reach or, with "fibrilnet", the probability that its pixels must reach.
    min_width : `~astropy.units.Quantity`, optional
        The width of the narrowest fibril to look for. The image is resampled internally to suit it. By default it
        follows from the image's own resolution; give one value to compare telescopes.
    orientation_fit : {"parametric", "polynomial", "quadratic"}, optional
        Fit x and y along the curve; or y on x, to degree 10 as in Jiang et al. (2021) or to degree 2 as in
        Jing et al. (2011). The last two fail on steep and hooked fibrils, and give no errors.
    off_limb : bool, optional
        Trace at and beyond the limb too, as for spicules and prominences, and leave limb darkening in.
    keep_spoiled : bool, optional
        Trace a whole disk as it is, whatever `check_disk` finds. By default its obscured parts are left out, and it is
        refused if its limb is not round or not where the header says. The check's measures are recorded either way.
    clean : bool, optional
        Remove fill values, padding, hot pixels, dead lines and stripes first. The result's ``cleaning`` counts them.
    device : str, optional
        "cpu", "cuda" or "mps"; by default "cuda" if it is present, and otherwise "cpu".
    rng : int or `numpy.random.Generator`, optional
        The seed of the Monte Carlo samples.

    Returns
    -------
    FibrilTracing
        Maps on the pixels of ``smap``, and a catalog, which is empty if there are no fibrils.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> scene = sf.data.simulate_fibrils(shape=(160, 160), layout="separate", count=3)
    >>> tracing = sf.trace_fibrils(scene.image)
    >>> len(tracing.catalog)
    3
    """
    _check_choice("method", method, ("network", "fibrilnet", "threshold"))
    _check_choice("orientation_fit", orientation_fit, ORIENTATION_FITS)
    if not (isinstance(samples, int | np.integer) and 1 <= samples <= _MOST_SAMPLES):
        raise ValueError(f"samples is {samples!r}; give a whole number from 1 to {_MOST_SAMPLES}.")
    if not 0 < threshold < 1:
        raise ValueError(f"threshold is {threshold!r}; give a probability between 0 and 1.")
    network, name = _network(method, model, device)
    prepared = prepare_map(
        smap,
        polarity=polarity,
        min_width=min_width,
        like_labels=not _traces_whole(network),
        off_limb=off_limb,
        keep_spoiled=keep_spoiled,
        clean=clean,
    )
    working = prepared.working
    provenance: dict[str, Any] = {
        "METHOD": method,
        "POLARITY": polarity,
        "THRESHLD": float(threshold),
        "ANGLEFIT": orientation_fit,
        "OFFLIMB": bool(off_limb),
        "MINWIDTH": prepared.min_width,
        "WIDTHSRC": "image" if min_width is None else "argument",
        "CLEAN": bool(clean),
    }
    if prepared.quality is not None:
        provenance |= prepared.quality.header_cards()
    if method == "threshold":
        skeleton = threshold_skeleton(working.contrast)
        moments = np.stack([skeleton, np.full(skeleton.shape, np.nan, np.float32)])
        return assemble(prepared, crest_fibrils(prepared, moments, threshold, orientation_fit), provenance)

    from sunkit_fibril.fibrils.network.building import full_precision
    from sunkit_fibril.fibrils.network.inference import predict
    from sunkit_fibril.fibrils.network.whole_fibrils import whole_fibrils

    sampling: dict[str, Any] = {"samples": int(samples), "seed": draw_seed(rng)}
    provenance |= {"MODEL": name, "SAMPLES": sampling["samples"], "SEED": sampling["seed"]}
    with full_precision(network):
        if _traces_whole(network):
            return assemble(
                prepared, whole_fibrils(network, prepared, threshold, orientation_fit, **sampling), provenance
            )
        moments = predict(network, working.contrast, working.valid, anchor=prepared.anchor, **sampling)
    detection = crest_fibrils(prepared, moments, threshold, orientation_fit)
    return assemble(prepared, detection, provenance | {"METHOD": "fibrilnet"})


def natural_min_width(smap: GenericMap, options: Mapping[str, Any]) -> u.Quantity:
    """Return the ``min_width`` at which `trace_fibrils`, with these ``options``, would trace an image."""
    network, _ = _network(options.get("method", "network"), options.get("model"), options.get("device"))
    if not _traces_whole(network):
        return label_width(SkyGrid.from_map(smap)) * u.arcsec
    shared: dict[str, Any] = {"polarity": "dark"}
    shared |= {name: options[name] for name in options.keys() & {"polarity", "off_limb", "clean"}}
    return prepare_map(smap, keep_spoiled=True, **shared).min_width * u.arcsec


def _network(method: str, model: str | os.PathLike[str] | None, device: str | None) -> tuple[Any, str]:
    """Return the network of a method, if it has one, and the name of its weights."""
    if method == "threshold":
        if model is not None:
            raise ValueError("method='threshold' uses no model; leave out one of the two.")
        return None, ""
    from sunkit_fibril.fibrils.network.building import choose_device
    from sunkit_fibril.fibrils.network.weights import SHIPPED_WEIGHTS, load_network

    shipped = SHIPPED_WEIGHTS.get(method)
    network, name = load_network(shipped if model is None else model, choose_device(device))
    if method == "fibrilnet" and _traces_whole(network):
        raise ValueError(
            f"The model {str(model)!r} traces whole fibrils, so method='fibrilnet' cannot use it; leave out method."
        )
    return network, name


def _traces_whole(network: Any) -> bool:
    return network is not None and network.architecture == "default"


def _check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; choose one of {list(choices)}.")
