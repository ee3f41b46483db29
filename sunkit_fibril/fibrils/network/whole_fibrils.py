"""The default method: from the working image, through both networks, to smooth curves with their errors."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import Floats
from sunkit_fibril.fibrils.centrelines.angle_error import angle_error_terms
from sunkit_fibril.fibrils.centrelines.candidates import plausible, without_sunspots
from sunkit_fibril.fibrils.centrelines.confidence import DISK_PRIOR, confidence, disk_terms, fibril_terms
from sunkit_fibril.fibrils.centrelines.consensus import consensus
from sunkit_fibril.fibrils.centrelines.fitting import fit_curves
from sunkit_fibril.fibrils.centrelines.following import follow_fibrils, typical
from sunkit_fibril.fibrils.centrelines.foreshortening import foreshortening
from sunkit_fibril.fibrils.centrelines.joining import cut_trails, link_stretches
from sunkit_fibril.fibrils.centrelines.strips import in_steps, step_length
from sunkit_fibril.fibrils.curves.centring import centre_on_valley
from sunkit_fibril.fibrils.curves.drawing import draw_bands
from sunkit_fibril.fibrils.curves.resampling import resample
from sunkit_fibril.fibrils.detect import Detection
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork
from sunkit_fibril.fibrils.network.survey import survey
from sunkit_fibril.fibrils.preprocess import Prepared
from sunkit_fibril.fibrils.pyramid import Level, make_pyramid

# The crowding counts the fibrils in a square of this side, in working pixels.
_NEIGHBOURHOOD = 61


class Followed(NamedTuple):
    """An image with its trails, which are `in_steps` and lie ``within`` some of its pixels."""

    intensity: NDArray[np.float32]
    within: NDArray[np.bool_]
    levels: list[Level]
    trails: Curves


def follow(
    network: OrientedNetwork,
    intensity: NDArray[np.float32],
    valid: NDArray[np.bool_],
    step: float = 0,
    within: NDArray[np.bool_] | None = None,
    anchor: tuple[int, int] = (0, 0),
    coarse_disk: bool = False,
    *,
    samples: int = 16,
    seed: int = 0,
) -> Followed:
    """Return the trails in an image whose digitisation is ``step``."""
    levels = make_pyramid(intensity, valid, step, anchor)
    evidence = survey(network, levels, samples=samples, seed=seed, anchor=anchor, prior=DISK_PRIOR * coarse_disk)
    within = valid if within is None else within
    return Followed(intensity, within, levels, in_steps(follow_fibrils(evidence, within)))


def link(network: OrientedNetwork, followed: Followed, *, samples: int = 16, seed: int = 0) -> Curves:
    """Return the `consensus` of the fibrils that the trails may form."""
    judge = partial(network.continuity.logits, levels=followed.levels)
    return consensus(link_stretches(cut_trails(followed.trails, judge(followed.trails)), judge), samples, seed)


def candidates(
    network: OrientedNetwork, prepared: Prepared, *, samples: int = 16, seed: int = 0
) -> tuple[Curves, Floats]:
    """Return the curves that may be fibrils, and the terms of their confidence."""
    image, valid, step = prepared.working.intensity, prepared.working.valid, prepared.working.step
    followed = follow(
        network, image, valid, step, prepared.open, prepared.anchor, prepared.coarse_disk, samples=samples, seed=seed
    )
    fibrils = plausible(link(network, followed, samples=samples, seed=seed), image, prepared.open, step)
    if prepared.coarse_disk:
        fibrils = without_sunspots(fibrils, image, valid, prepared.working_pixel)
        return fibrils, disk_terms(fibrils, image, valid, prepared.working_pixel, foreshortening(prepared, fibrils))
    return fibrils, fibril_terms(fibrils, image)


def whole_fibrils(
    network: OrientedNetwork, prepared: Prepared, threshold: float, orientation_fit: str, *, samples: int, seed: int
) -> Detection:
    """Return the fibrils whose confidence reaches ``threshold``."""
    (fibrils, terms), pixel = candidates(network, prepared, samples=samples, seed=seed), prepared.working_pixel
    tips = float(network.tip_error) * fibrils.mean(step_length(fibrils))
    properties = {
        "confidence": confidence(terms, network.calibration.cpu().numpy()),
        "length_error": np.hypot(fibrils.properties["length_scatter"], tips) * pixel,
    }
    fibrils = Curves(fibrils.points, fibrils.starts, fibrils.fields, properties)
    moments = _draw_moments(fibrils, prepared.working.valid.shape)
    fibrils = fibrils.select(properties["confidence"] >= threshold)
    density, powers = ndimage.uniform_filter(moments[0], _NEIGHBOURHOOD), network.angle_error_powers.cpu().numpy()
    fitted = [_fit(batch, prepared, density, powers, orientation_fit) for batch in fibrils.batches()]
    return Detection(Curves.concatenate(fitted), moments)


def _fit(fibrils: Curves, prepared: Prepared, density: NDArray, powers: NDArray, orientation_fit: str) -> Curves:
    """Return `fit_curves` of the fibrils once they are centred on the image, with their errors and widths."""
    # The fit expects a point a pixel or, along a broad fibril, seven to a width.
    spacing = np.maximum(np.exp(typical(fibrils, "log_width")) / 7, 1)
    points = resample(fibrils, sizes=np.ceil(fibrils.lengths / spacing).astype(np.intp) + 1)
    points = points.with_fields(weight=points["presence"] ** 2)
    centres = centre_on_valley(points, prepared.working.intensity, np.exp(points["log_width"]))
    curves = fit_curves(points, centres, prepared.working, prepared.image.grid.pixel_matrix, orientation_fit)
    seen = resample(centres.with_fields(crowding=1 + _NEIGHBOURHOOD * points.at(density).clip(0)), sizes=curves.sizes)
    terms = angle_error_terms(seen, curves["orientation_error"])
    return curves.with_fields(
        angle_error_terms=terms,
        orientation_error=np.minimum(np.exp(terms @ powers), 90),
        width=np.exp(seen["log_width"]) * prepared.working_pixel,
        link_probability=seen["link_probability"],
    )


def _draw_moments(fibrils: Curves, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return the mean and variance of the probability along all curves, held down to the confidence of each."""
    share = np.minimum(fibrils.properties["confidence"] / fibrils.mean(fibrils["presence"]), 1)[fibrils.owners]
    fields = {"mean": share * fibrils["presence"], "variance": share**2 * fibrils["variance"]}
    moments = np.zeros((2, *shape), np.float32)
    for batch in Curves(fibrils.points, fibrils.starts, fields).batches():
        draw_bands(resample(batch, sizes=np.ceil(2 * batch.lengths).astype(np.intp)), moments)
    return moments
