"""
Fit the weights of the tracker's links, and store them in the package: ``python -m benchmarks.link_weights``.

Pairs of fibrils in neighbouring frames are a mixture of true pairs and of chance pairs, and frames that are far apart
in time hold only chance pairs. So the ratio of the two densities is ``chance + persisting * exp(evidence @ weights)``,
and no fibril needs a label. The frames are from GST and from a simulation, and no benchmark measures them.
"""

import json

import astropy.units as u
import numpy as np
from scipy import optimize, special

import sunkit_fibril as sf
from benchmarks.harness import real_data
from sunkit_fibril.analysis.tracking.linking.matching import EVIDENCE, WEIGHTS_FILE, Limits, find_pairs
from sunkit_fibril.analysis.tracking.linking.registration import register
from sunkit_fibril.analysis.tracking.linking.views import FrameView

PIXEL = 0.1
LIMITS = Limits(
    max_shift=3, max_distance=0.8, max_angle=np.radians(20), min_overlap=0.5, max_gap=np.inf, min_probability=0.5
)
# Unrelated frames are this many frames apart, or more: ten minutes on GST, and three lifetimes in the simulation.
FRAMES, FAR = 25, 18


def aligned_views(maps: list) -> list[FrameView]:
    tracings = [sf.trace_fibrils(smap) for smap in maps]
    views = [FrameView(tracing, tracings[0].grid, PIXEL) for tracing in tracings]
    for index in range(1, len(views)):
        views[index] = register(
            views[index], views[index - 1], LIMITS.max_shift, LIMITS.max_distance / 2, LIMITS.max_angle
        )
        if views[index] is None:
            raise SystemExit(f"Frames {index - 1} and {index} could not be aligned.")
    return views


def evidence(views: list[FrameView], lags: range) -> tuple[np.ndarray, int]:
    """Return the evidence of all pairs in frames that are ``lags`` apart, and the number of fibrils compared."""
    frames = [(views[index].curves, views[index - lag].curves) for lag in lags for index in range(lag, len(views))]
    found = [find_pairs(later, earlier, LIMITS, PIXEL).evidence for later, earlier in frames]
    return np.concatenate(found), sum(len(later) for later, _ in frames)


def fit(series: list[list[FrameView]]) -> np.ndarray:
    samples = [(evidence(views, range(1, 2)), evidence(views, range(FAR, FRAMES))) for views in series]

    def cost(parameters: np.ndarray) -> float:
        total = 0
        for (near, near_count), (far, far_count) in samples:
            odds = np.logaddexp(parameters[-1], np.r_[near, far] @ parameters[:-1]) + np.log(near_count / far_count)
            total += np.logaddexp(0, odds).sum() - odds[: len(near)].sum()
        return total

    *weights, log_chance = optimize.minimize(cost, np.full(len(EVIDENCE) + 1, 0.5)).x
    true_pairs = sum(special.expit(near @ weights - log_chance).sum() for (near, _), _ in samples)
    weights[0] -= np.log(true_pairs / sum(count for (_, count), _ in samples))
    return np.round(weights, 2)


def main() -> None:
    paths = sorted((real_data() / "gst/train/image").iterdir())[100 : 100 + FRAMES]
    scale = PIXEL * u.arcsec / u.pix
    gst = [sf.make_map(sf.read_map(path, scale=scale).data[180:540, 180:540], scale=scale) for path in paths]
    motions = {"wander": 0.04 * u.arcsec, "distortion": 0.05 * u.arcsec}
    canopy = sf.data.simulate_sequence(
        frames=FRAMES, cadence=24 * u.s, layout="canopy", lifetime=140 * u.s, rng=21, **motions
    )
    weights = dict(zip(EVIDENCE, fit([aligned_views(gst), aligned_views(canopy.maps.maps)]).tolist(), strict=True))
    WEIGHTS_FILE.write_text(json.dumps(weights, indent=2) + "\n", encoding="utf-8")
    print(weights)


if __name__ == "__main__":
    main()
