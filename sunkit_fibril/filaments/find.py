"""Find the filaments of a Map."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
from matplotlib.colors import Normalize
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit
from sunpy.map import GenericMap

from sunkit_fibril._utils.arrays import unbin_image
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.assemble import assemble
from sunkit_fibril.fibrils.centrelines.fitting import fit_curves
from sunkit_fibril.fibrils.curves.drawing import draw_curves
from sunkit_fibril.fibrils.detect import Detection
from sunkit_fibril.fibrils.preprocess import Prepared
from sunkit_fibril.filaments.catalog import make_catalog
from sunkit_fibril.filaments.flatten import WORKING_PIXEL
from sunkit_fibril.filaments.prepare import prepare_disk
from sunkit_fibril.filaments.result import Filaments
from sunkit_fibril.filaments.segment import OUTLINE

if TYPE_CHECKING:
    from sunkit_fibril.filaments.candidates import Candidates

# In arcsec: the scatter, between frames of one day, of the length of a filament that has no doubtful joins.
_ENDS_ERROR = 30


def find_filaments(smap: GenericMap, *, threshold: float = 0.68, keep_spoiled: bool = False) -> Filaments:
    """
    Find the filaments on the disk, with their outlines, spines and chirality.

    Parameters
    ----------
    smap : `~sunpy.map.GenericMap`
        An H-alpha image of the whole disk or of a part, with or without limb darkening, on pixels of up to 6 arcsec.
        It must not be a mirror image of the sky, unless its header says so, or every chirality is reversed.
    threshold : float, optional
        The ``confidence`` that a filament must reach. At the default, it is as likely as not to last a day.
    keep_spoiled : bool, optional
        Search a whole disk as it is, whatever `check_disk` finds. By default its obscured parts are left out, and it is
        refused if its limb is not round or is over 2% of its radius from where the header says.

    Returns
    -------
    Filaments
        Maps on the pixels of ``smap``, and a catalog, which is empty if there are no filaments.

    Examples
    --------
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> disk = sf.data.simulate_filaments(size=400, count=2).image
    >>> filaments = sf.find_filaments(disk.submap([110, 70] * u.pix, top_right=[215, 305] * u.pix))
    >>> len(filaments), filaments.catalog["area"].unit
    (2, Unit("Mm2"))
    """
    if not 0 <= threshold < 1:
        raise ValueError(f"threshold is {threshold!r}; give a probability from 0 to below 1.")
    prepared, flat = prepare_disk(smap, keep_spoiled=keep_spoiled)

    from sunkit_fibril.filaments.candidates import find_candidates
    from sunkit_fibril.filaments.network import read_model

    model = read_model()
    candidates = find_candidates(model.network, prepared, flat)
    spines = candidates.spines
    spines = spines.with_properties(
        confidence=expit(spines.properties["evidence"] @ model.confidence),
        dextral=expit(model.chirality * spines.properties["bearing"]),
        length_error=np.hypot(WORKING_PIXEL * spines.properties["doubtful_length"], _ENDS_ERROR),
    )
    provenance: dict[str, Any] = {"METHOD": "filaments", "POLARITY": "dark", "THRESHLD": float(threshold)}
    if prepared.quality is not None:
        provenance |= prepared.quality.header_cards()
    spines = _fit_spines(prepared, spines.select(spines.properties["confidence"] >= threshold))
    return _assemble(prepared, candidates, spines, provenance)


def _fit_spines(prepared: Prepared, paths: Curves) -> Curves:
    """Return smooth curves on the input's pixels, the longest first, without those that are too short to draw."""
    grid = prepared.image.grid
    paths = paths.select(np.argsort(-paths.lengths, kind="stable"))
    centres = paths.with_fields(along=paths.along, weight=np.ones(len(paths.points)))
    spines = fit_curves(paths, centres, prepared.working, grid.pixel_matrix, "parametric")
    pixels, places = draw_curves(spines, grid.shape, crossing=False)
    return spines.select(np.unique(spines.owners[places[prepared.traced.flat[pixels]].astype(np.intp)]))


def _assemble(prepared: Prepared, candidates: "Candidates", spines: Curves, provenance: Mapping[str, Any]) -> Filaments:
    grid = prepared.image.grid
    tracing = assemble(prepared, Detection(spines, candidates.moments), provenance)
    numbers = np.zeros(candidates.regions.max() + 1, np.int32)
    numbers[spines.properties["region"]] = tracing.catalog["label"]
    labels = _outlines(numbers[candidates.regions], prepared, tracing.probability.data)
    style: dict[str, Any] = {"unit": u.one, "provenance": provenance}
    return Filaments(
        labels=grid.to_map(
            labels, name="Filament labels", cmap="nipy_spectral", norm=Normalize(0, len(spines) or 1), **style
        ),
        contrast=grid.to_map(candidates.contrast, name="Contrast", cmap="gray", **style),
        spines=tracing,
        catalog=make_catalog(labels, candidates.contrast, tracing, spines.properties["dextral"]),
    )


def _outlines(regions: NDArray[np.int32], prepared: Prepared, probability: NDArray[np.float32]) -> NDArray[np.int32]:
    """Return the labels on the input's pixels, where the outlines follow the interpolated probability."""
    grown = np.where(regions > 0, regions, ndimage.maximum_filter(regions, 3))
    return unbin_image(grown, prepared.working.zoom[::-1], probability.shape) * (probability > OUTLINE)
