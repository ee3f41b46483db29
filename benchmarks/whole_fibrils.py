"""Whether fibrils are traced whole, and only where they are: simulated, planted and empty scenes."""

from functools import cache
from typing import NamedTuple

import astropy.units as u
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

import sunkit_fibril as sf
from benchmarks import gst
from benchmarks.harness import Table, real_data
from sunkit_fibril.data.simulate.grounds import combed_field, granulation, scrambled
from sunkit_fibril.data.simulate.layers import Style, grow_layer, summed_depth
from sunkit_fibril.fibrils.metrics import unthicken
from sunkit_fibril.fibrils.training.shipped import HELD_OUT

METHODS = ("network", "fibrilnet")
_SEEDS = (1, 2, 3)
WHOLE = 0.7


class Lines(NamedTuple):
    """The points of many curves as rows of (x, y), the curve that each is on, from 0, and its FWHM in pixels."""

    xy: np.ndarray
    owners: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, points) -> "Lines":
        """Return the curves of a table of points, whose pixels are 0.1 arcsec."""
        owners = np.unique(points["label"], return_inverse=True)[1]
        return cls(np.column_stack([points["x"].value, points["y"].value]), owners, 10 * points["width"].value)

    @property
    def lengths(self) -> np.ndarray:
        """The length of each curve."""
        steps = np.hypot(*np.diff(self.xy, axis=0).T) * (np.diff(self.owners) == 0)
        return np.bincount(self.owners[1:], steps, self.owners.max(initial=-1) + 1)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average one value a point over each curve."""
        return np.bincount(self.owners, values) / np.bincount(self.owners)


def match(truth: Lines, found: Lines) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each true curve: the found one that covers most of it, the share covered, and the share of that one on it."""
    covered, own = np.zeros((2, truth.owners.max() + 1, found.owners.max(initial=0) + 1))
    near = KDTree(found.xy).query_ball_point(truth.xy, np.maximum(2, truth.width / 3))
    true_points, found_points = np.repeat(np.arange(len(near)), list(map(len, near))), np.concatenate(near).astype(int)
    for shares, (lines, points), (other, others) in (
        (covered, (truth, true_points), (found, found_points)),
        (own.T, (found, found_points), (truth, true_points)),
    ):
        point, curve = np.unique([points, other.owners[others]], axis=1)
        np.add.at(shares, (lines.owners[point], curve), 1 / np.bincount(lines.owners)[lines.owners[point]])
    best = covered.argmax(axis=1)
    return best, covered.max(axis=1), own[np.arange(len(best)), best]


def trace(image: np.ndarray, arcsec: float = 0.1, **options) -> sf.FibrilTracing:
    return sf.trace_fibrils(sf.make_map(image, scale=arcsec * u.arcsec / u.pix), **options)


@cache
def frames() -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the GST frames that the default network was not trained on, with their labels."""
    names = sorted(file.name for file in (real_data() / "gst/train/image").iterdir())
    return [
        tuple(gst.read(f"train/{kind}/{names[index]}").data * 1.0 for kind in ("image", "label")) for index in HELD_OUT
    ]


def empty_images(seed: int) -> dict[str, np.ndarray]:
    """Return granulation with cells of 1 to 3 arcsec, and noise with the spectrum of a real frame."""
    rng = np.random.default_rng(seed)
    noise = np.exp(scrambled(np.log(frames()[seed][0][60:660, 60:660] + 10), rng))
    cells = 1 + 0.1 * granulation((600, 600), rng, 10.0 * seed) + rng.normal(0, 0.005, noise.shape)
    return {"granulation": cells, "scrambled noise": noise}


def _canopy(method: str) -> dict[str, float]:
    rows, count, ratios = [], 0, []
    for seed in _SEEDS:
        scene = sf.data.simulate_fibrils(shape=(512, 512), layout="canopy", rng=seed)
        truth, found = Lines.of(scene.points), Lines.of(sf.trace_fibrils(scene.image, method=method).points)
        best, covered, own = match(truth, found)
        widths = found.mean(found.width)[best] / truth.mean(truth.width)
        rows.append(np.column_stack([np.minimum(covered, own) >= WHOLE, truth.lengths, widths]))
        count += len(found.lengths)
        ratios.append(np.median(found.lengths) / np.median(truth.lengths))
    whole, length, widths = np.vstack(rows).T
    return {
        "Simulated canopy: F1 of whole fibrils": 2 * whole.sum() / (len(whole) + count),
        "those over 100 pixels long, found whole": whole[length > 100].mean(),
        "median length, over the truth": np.mean(ratios),
        "median error of the width, over the width": np.nanmedian(np.abs(widths[whole > 0] - 1)),
    }


def _planted(method: str) -> dict[str, float]:
    rows = []
    for seed, (frame, _) in enumerate(frames()):
        rng, middle = np.random.default_rng(seed), frame[40:680, 40:680]
        depth = 4 * 1.48 * np.median(np.abs(np.log1p(middle) - ndimage.gaussian_filter(np.log1p(middle), 6)))
        style = Style((2.5, 14), (8, 30), (depth, depth), crowding=0.05, gap=1, ripple=0.15, taper=0, broken=0)
        layer = grow_layer(combed_field(middle.shape, rng, 130, 0.8), middle.shape, style, rng)
        inside = (np.abs(layer.points.real - 320) < 320) & (np.abs(layer.points.imag - 320) < 320)
        owners = np.unique(layer.owners[inside], return_inverse=True)[1]
        truth = Lines(np.column_stack([layer.points.real, layer.points.imag])[inside], owners, layer["width"][inside])
        found = Lines.of(trace(middle * np.exp(-summed_depth(layer, middle.shape)), method=method).points)
        rows.append(np.column_stack([match(truth, found)[1] >= WHOLE, truth.mean(truth.width)])[truth.lengths > 40])
    whole, width = np.vstack(rows).T
    return {"Planted in GST frames, found whole": whole.mean(), "those over 8 pixels wide": whole[width > 8].mean()}


def _real_and_empty(method: str) -> dict[str, float]:
    rows = []
    for seed in _SEEDS:
        frame, label = frames()[seed]
        tracing = trace(frame, method=method)
        first, density = Lines.of(tracing.points), tracing.mask.data[60:660, 60:660].mean()
        second = Lines.of(trace(frame + np.random.default_rng(seed).normal(0, 2, frame.shape), method=method).points)
        _, covered, own = match(first._replace(width=np.zeros(len(first.xy))), second)
        row = {
            f"Length traced on {name}, over a GST frame's": trace(image, method=method).mask.data.mean() / density
            for name, image in empty_images(seed).items()
        }
        row["The same fibrils with noise added"] = np.average(np.minimum(covered, own) >= WHOLE, weights=first.lengths)
        row["Labelled pieces found, GST frames"] = _pieces_found(first, label)
        rows.append(row)
    test = sf.trace_fibrils(sf.data.gst_image(), method=method)
    return {name: np.mean([row[name] for row in rows]) for name in rows[0]} | {
        "and in the paper's test image": _pieces_found(Lines.of(test.points), sf.data.gst_label().data),
        "Fibrils in that image": str(len(test.catalog)),
        "their median length, in arcsec": np.median(test.catalog["length"].value),
    }


def _pieces_found(found: Lines, label: np.ndarray) -> float:
    pieces, _ = ndimage.label(unthicken(label > 0, origin="lower"), np.ones((3, 3)))
    pixels = np.argwhere((pieces > 0) & (np.bincount(pieces.ravel())[pieces] >= 20))
    return np.mean(KDTree(found.xy).query(pixels[:, ::-1])[0] <= 2.5)


def run() -> list[Table]:
    columns = [_canopy(method) | _planted(method) | _real_and_empty(method) for method in METHODS]
    return [
        Table(
            "Whole fibrils",
            ["measure", "default", '``method="fibrilnet"``'],
            [[name, *(column[name] for column in columns)] for name in columns[0]],
            "A true fibril is found whole if one curve lies within 2 pixels, or a third of its width, of 70% of it. In "
            "the three canopy scenes of ``simulate_fibrils``, it must also account for 70% of that curve; their broad "
            "bundles hide some of their threads. Planted fibrils are 2.5 to 14 pixels wide and four times as deep as "
            "the texture of six frames that the default network was not trained on. The granulation is simulated, and "
            "the scrambled noise has the spectrum of a GST frame. The added noise is 2 grey levels, and the share is "
            "that of the traced length that comes back as the same curves. Labelled pieces are those of 20 pixels or "
            "more, and count as found within 2.5 pixels.",
        )
    ]
