"""Whether the confidence and the uncertainties of the default tracer mean what they say."""

import numpy as np
from scipy.spatial import KDTree
from sklearn.metrics import roc_auc_score

import sunkit_fibril as sf
from benchmarks import gst
from benchmarks.harness import Table
from benchmarks.whole_fibrils import Lines, empty_images, frames, trace

_LOWEST = 0.02


def _real(tracing: sf.FibrilTracing, truth: Lines) -> np.ndarray:
    found = Lines.of(tracing.points)
    distance, nearest = KDTree(truth.xy).query(found.xy)
    return found.mean(distance <= np.maximum(2, truth.width[nearest] / 3)) >= 0.7


def _confidence() -> Table:
    rows = []
    for seed in (1, 2, 3):
        for options in (
            {"layout": "canopy"},
            {"layout": "canopy", "contrast": 0.12, "noise": 0.03},
            {"layout": "sunspot", "contrast": 0.07, "noise": 0.05},
            {"layout": "separate", "contrast": 0.07, "noise": 0.06},
        ):
            scene = sf.data.simulate_fibrils(shape=(400, 400), rng=seed, **options)
            tracing = sf.trace_fibrils(scene.image, threshold=_LOWEST)
            rows += zip(tracing.catalog["confidence"].value, _real(tracing, Lines.of(scene.points)), strict=True)
        for image in empty_images(seed).values():
            rows += [(value, False) for value in trace(image, threshold=_LOWEST).catalog["confidence"].value]
    confidence, real = np.array(rows).T
    fifth = np.minimum(confidence * 5, 4).astype(int)
    count = np.bincount(fifth)
    predicted, observed = (np.bincount(fifth, each) / count.clip(1) for each in (confidence, real))
    return Table(
        "Calibration of the confidence",
        ["confidence", "fibrils", "mean confidence", "share that are real"],
        [
            [f"{k / 5:.1f} to {(k + 1) / 5:.1f}", f"{count[k]:,}", f"{predicted[k]:.2f}", f"{observed[k]:.2f}"]
            for k in np.flatnonzero(count)
        ],
        f"Fibrils traced with ``threshold={_LOWEST}`` in twelve simulated scenes, from clear to barely visible, "
        "and in six images of granulation and noise. A fibril is real if 70% of it lies on true centre lines. "
        "The largest gap is "
        f"{np.abs(predicted - observed).max():.2f}. The confidence tells real from false with an AUC of "
        f"{roc_auc_score(real, confidence):.2f}, and among the fibrils that the default threshold keeps, of "
        f"{roc_auc_score(real[confidence >= 0.5], confidence[confidence >= 0.5]):.2f}.",
    )


def _epistemic() -> Table:
    images, rng = [frame for frame, _ in frames()[:3]], np.random.default_rng(0)
    y, x = np.indices(images[0].shape)
    cases = {
        "GST frames that were not trained on": images,
        "with noise of 3 grey levels": [image + rng.normal(0, 3, image.shape) for image in images],
        "with noise of 15 grey levels": [image + rng.normal(0, 15, image.shape) for image in images],
        **{
            f"with fringes of 25%, {period} pixels apart": [
                image * (1 + 0.25 * np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / period))
                for angle, image in enumerate(images, 1)
            ]
            for period in (5, 9, 20)
        },
        f"Frame {gst.FAILED_FRAME}, a failed reconstruction": [
            gst.read(f"train/image/har000_20170713_{gst.FAILED_FRAME}.png").data
        ],
    }
    shares = {}
    for name, case in cases.items():
        tracings = [trace(image) for image in case]
        epistemic, aleatoric = (
            sum(np.nansum(getattr(one, part).data) for one in tracings) for part in ("epistemic", "aleatoric")
        )
        shares[name] = float(epistemic / (epistemic + aleatoric))
    usual = next(iter(shares.values()))
    return Table(
        "Uncertainty on images unlike those of training",
        ["images", "epistemic share of the variance", "over its usual share"],
        [[name, share, share / usual] for name, share in shares.items()],
        "The sum of the ``epistemic`` Map, over that of ``epistemic`` and ``aleatoric`` together. Fringes of "
        "the same kind set the prior of the weights, so those rows are not a blind test.",
    )


def run() -> list[Table]:
    return [_confidence(), _epistemic()]
