"""From the fibrils that were detected to a `FibrilTracing` on the input's pixels."""

from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
from matplotlib.colors import Normalize
from numpy.typing import NDArray

from sunkit_fibril._utils.colours import MASK, ORIENTATION
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.fibrils.catalog import CUT_PIXELS, make_catalog, make_points, means_on_pixels
from sunkit_fibril.fibrils.centrelines.widths import measure_widths
from sunkit_fibril.fibrils.curves.drawing import LineImages, draw_curves
from sunkit_fibril.fibrils.detect import Detection
from sunkit_fibril.fibrils.preprocess import Prepared
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.fibrils.working_image import near_invalid, resize


def assemble(prepared: Prepared, detection: Detection, provenance: Mapping[str, Any]) -> FibrilTracing:
    """Draw and measure the fibrils, and build the result."""
    image, working, grid = prepared.image, prepared.working, prepared.image.grid
    curves, planes = detection.curves, _variance_parts(detection.moments, working.valid, prepared.traced)
    # The moments can be larger than all the Maps together.
    del detection
    pixels, places = draw_curves(curves, grid.shape, crossing="width" in curves.fields)
    traced = prepared.traced.ravel()[pixels]
    pixels, places = pixels[traced], places[traced]
    drawn = np.isin(np.arange(len(curves)), curves.owners[places.astype(np.intp)])
    # A broad fibril is followed in long steps, and so stops further short of an edge.
    beyond = (curves["tangent"] * curves.fields.get("width", 0) / 2)[curves.tips] * np.tile([-1, 1], len(curves))
    ends = Curves.single(working.from_input(curves.points[curves.tips] + [1, 1j] @ grid.pixel_steps(beyond)))
    cut = ends.at(near_invalid(prepared.open, CUT_PIXELS)).reshape(-1, 2).any(axis=1)
    curves = curves.with_properties(label=np.cumsum(drawn), cut_by_edge=cut, drawn=False)
    labels, orientation, error = images = LineImages.blank(grid.shape)
    images.paint(pixels, places, curves)
    curves = means_on_pixels(curves, pixels, places, planes)
    curves = measure_widths(curves, prepared.observed, grid, prepared.working_pixel, bright=prepared.bright)

    def to_map(data: NDArray, name: str, unit: Any, cmap: Any, top: float | None, kind: MapKind | None = None) -> Any:
        norm = None if top is None else Normalize(0, top)
        return grid.to_map(data, name=name, unit=unit, cmap=cmap, norm=norm, kind=kind, provenance=provenance)

    return FibrilTracing(
        mask=to_map(labels > 0, "Fibril centre lines", u.one, MASK, 1, MapKind.LINES),
        labels=to_map(labels, "Fibril labels", u.one, "nipy_spectral", max(len(curves), 1), MapKind.LINES),
        probability=to_map(planes["probability"], "Fibril probability", u.one, "magma", 1),
        aleatoric=to_map(planes["aleatoric"], "Aleatoric uncertainty", u.one, "inferno", 0.25),
        epistemic=to_map(planes["epistemic"], "Epistemic uncertainty", u.one, "inferno", None),
        orientation=to_map(orientation, "Fibril orientation", u.deg, ORIENTATION, 180, MapKind.ORIENTATION),
        orientation_error=to_map(error, "Orientation error", u.deg, "viridis", 15),
        image=to_map(image.data, "Traced image", image.unit, "gray", None, MapKind.IMAGE),
        catalog=make_catalog(curves, grid),
        points=make_points(curves),
        polarity=provenance["POLARITY"],
        method=provenance["METHOD"],
        min_width=prepared.min_width * u.arcsec,
        cleaning=working.cleaning,
    )


def _variance_parts(
    moments: NDArray[np.float32], valid: NDArray[np.bool_], traced: NDArray[np.bool_]
) -> dict[str, NDArray[np.float32]]:
    """Split p (1 - p) as Kwon et al. (2020) do: into the variance of the samples, and their mean p (1 - p)."""
    # The moments are large, so they are changed in place.
    moments *= valid
    probability, epistemic = (resize(plane, traced.shape, linear=True) for plane in moments)
    probability[~traced] = epistemic[~traced] = np.nan
    aleatoric = np.maximum(probability * (1 - probability) - epistemic, 0)
    return {"probability": probability, "aleatoric": aleatoric, "epistemic": epistemic}
