"""From the fibrils that were detected to a `FibrilTracing` on the input's pixels."""

from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
from matplotlib.colors import Normalize
from numpy.typing import NDArray

from sunkit_fibril._utils.colours import MASK, ORIENTATION
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.fibrils.catalog import CUT_PIXELS, make_catalog, make_points
from sunkit_fibril.fibrils.centrelines.raster import LineImages, draw_paths
from sunkit_fibril.fibrils.centrelines.skeleton import Paths
from sunkit_fibril.fibrils.centrelines.widths import measure_widths
from sunkit_fibril.fibrils.detect import Detection
from sunkit_fibril.fibrils.preprocess import Prepared
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.fibrils.working_image import near_invalid, resize


def assemble(prepared: Prepared, detection: Detection, provenance: Mapping[str, Any]) -> FibrilTracing:
    """Draw and measure the fibrils, and build the result."""
    curves, moments, confidence, expected = detection
    image, working, grid = prepared.image, prepared.working, prepared.image.grid
    pixels, owners, places = draw_paths(curves.paths, grid.shape, crossing=expected is not None)
    traced = prepared.traced.ravel()[pixels]
    pixels, owners, places = pixels[traced], owners[traced], places[traced]
    planes = _variance_parts(moments, working.valid, prepared.traced)
    counts = np.bincount(owners, minlength=len(curves.paths.sizes))
    drawn = counts > 0
    labels, orientation, error = images = LineImages.blank(grid.shape)
    images.paint(pixels, np.cumsum(drawn)[owners], places, curves.orientation, curves.orientation_error)

    expected = None if expected is None else expected[drawn[curves.paths.owners]]
    curves = curves.select(drawn)
    working_pixel = prepared.working_pixel
    in_arcsec = None if expected is None else expected * working_pixel
    profiles = measure_widths(
        curves, prepared.observed, grid, working_pixel, bright=prepared.bright, expected=in_arcsec
    )
    measured = {"width": profiles.width * u.arcsec, "contrast": profiles.contrast * u.one}
    measured["confidence"] = confidence[drawn] * u.one
    for name, plane in planes.items():
        measured[name] = np.bincount(owners, plane.ravel()[pixels], len(counts))[drawn] / counts[drawn] * u.one
    starts = curves.paths.starts
    tips = np.concatenate([starts[:-1], starts[1:] - 1])
    # A broad fibril is followed in long steps, and so stops further short of an edge.
    beyond = (
        curves.tangent[tips] * np.repeat([-1, 1], len(starts) - 1) * (0 if in_arcsec is None else in_arcsec[tips] / 2)
    )
    ends = Paths(working.from_input(curves.paths.xy[tips] + grid.pixel_steps(beyond).T), np.arange(len(tips) + 1))
    measured["cut_by_edge"] = ends.at(near_invalid(prepared.open, CUT_PIXELS)).reshape(2, -1).any(axis=0)
    measured["drawn"] = np.zeros(len(starts) - 1, bool)

    def to_map(data: NDArray, name: str, unit: Any, cmap: Any, top: float | None, kind: MapKind | None = None) -> Any:
        norm = None if top is None else Normalize(0, top)
        return grid.to_map(data, name=name, unit=unit, cmap=cmap, norm=norm, kind=kind, provenance=provenance)

    return FibrilTracing(
        mask=to_map(labels > 0, "Fibril centre lines", u.one, MASK, 1, MapKind.LINES),
        labels=to_map(labels, "Fibril labels", u.one, "nipy_spectral", max(int(drawn.sum()), 1), MapKind.LINES),
        probability=to_map(planes["probability"], "Fibril probability", u.one, "magma", 1),
        aleatoric=to_map(planes["aleatoric"], "Aleatoric uncertainty", u.one, "inferno", 0.25),
        epistemic=to_map(planes["epistemic"], "Epistemic uncertainty", u.one, "inferno", None),
        orientation=to_map(orientation, "Fibril orientation", u.deg, ORIENTATION, 180, MapKind.ORIENTATION),
        orientation_error=to_map(error, "Orientation error", u.deg, "viridis", 15),
        image=to_map(image.data, "Traced image", image.unit, "gray", None, MapKind.IMAGE),
        catalog=make_catalog(curves, grid, measured),
        points=make_points(curves, profiles),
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
