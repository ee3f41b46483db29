"""Whether the probabilities and uncertainties mean what they say, on frames that were not trained on."""

import numpy as np
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import sunkit_fibril as sf
from benchmarks import gst
from benchmarks.harness import Table
from sunkit_fibril.fibrils.metrics import unthicken


def _calibration(frames: list) -> Table:
    probability = np.concatenate([tracing.probability.data.ravel() for tracing, _ in frames])
    truth = np.concatenate([unthicken(label, origin="lower").ravel() for _, label in frames])
    tenth = np.minimum(probability * 10, 9).astype(int)
    count = np.bincount(tenth)
    predicted, observed = np.bincount(tenth, probability) / count, np.bincount(tenth, truth) / count
    chosen = truth | (probability > 0.05)
    total = np.concatenate([(tracing.aleatoric.data + tracing.epistemic.data).ravel() for tracing, _ in frames])
    auc = roc_auc_score((probability[chosen] >= 0.5) != truth[chosen], total[chosen])
    return Table(
        "Calibration of the fibril probability",
        ["probability", "pixels", "predicted share", "observed share"],
        [
            [f"{k / 10:.1f} to {(k + 1) / 10:.1f}", f"{count[k]:,}", f"{predicted[k]:.3f}", f"{observed[k]:.3f}"]
            for k in range(10)
        ],
        f"The share of centre-line pixels in {len(frames)} held-out frames; the largest gap is "
        f"{np.abs(predicted - observed).max():.3f}. Among the pixels that are labelled or above probability 0.05, "
        f"total uncertainty ranks the errors with an AUC of {auc:.3f}.",
    )


def _findings(frames: list, failed: sf.FibrilTracing) -> Table:
    tracings = [tracing for tracing, _ in frames]

    def row(name: str, results: list, where: object) -> list:
        values = [[getattr(one, kind).data[where(one)] for one in results] for kind in ("aleatoric", "epistemic")]
        return [
            name,
            *(float(np.concatenate(parts).mean()) for parts in values),
            float(np.median([part.max() for part in values[1]])),
        ]

    def on_lines(tracing: sf.FibrilTracing) -> np.ndarray:
        return tracing.mask.data > 0

    def ends(tracing: sf.FibrilTracing) -> np.ndarray:
        return on_lines(tracing) & (ndimage.convolve(tracing.mask.data, np.ones((3, 3), int), mode="constant") == 2)

    def everywhere(tracing: sf.FibrilTracing) -> np.ndarray:
        return np.isfinite(tracing.probability.data)

    rng = np.random.default_rng(0)
    noisy = [sf.make_map(one.image.data + rng.normal(0, 3, (720, 720)), scale=gst.SCALE) for one in tracings[::4]]
    noisy = [sf.trace_fibrils(image) for image in noisy]
    return Table(
        "Where the uncertainty is high",
        ["pixels", "mean aleatoric", "mean epistemic", "highest epistemic"],
        [
            row("Held-out frames, all pixels", tracings, everywhere),
            row("with noise of 3 grey levels added", noisy, everywhere),
            row(f"The failed frame {gst.FAILED_FRAME}", [failed], everywhere),
            row("Held-out frames, bodies of fibrils", tracings, lambda one: on_lines(one) & ~ends(one)),
            row("their ends", tracings, ends),
            row("fibrils with noise added", noisy, on_lines),
            row("fibrils in the failed frame", [failed], on_lines),
        ],
        "The last column is the median over the frames of each frame's highest value.",
    )


def run() -> list[Table]:
    frames = dict(gst.held_out())
    failed, _ = frames.pop(gst.FAILED_FRAME)
    return [_calibration(list(frames.values())), _findings(list(frames.values()), failed)]
