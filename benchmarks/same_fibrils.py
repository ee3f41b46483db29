"""Whether the Sun decides which fibrils are listed: packed short fibrils, and real frames traced in two ways."""

from datetime import datetime
from itertools import pairwise
from pathlib import Path

import astropy.units as u
import numpy as np
from scipy import ndimage

import sunkit_fibril as sf
from benchmarks.harness import Table, real_data
from benchmarks.whole_fibrils import WHOLE, Lines, frames, match, trace
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.data.simulate.grounds import mottling, scrambled
from sunkit_fibril.data.simulate.layers import summed_depth
from sunkit_fibril.fibrils.catalog import curves_of
from sunkit_fibril.fibrils.training.shipped import confirmed


def _picture(path: Path) -> np.ndarray:
    return sf.read_map(path, scale=1 * u.arcsec / u.pix).data.astype(np.float32)


def _thin_lines(tracing: sf.FibrilTracing) -> Lines:
    """Return the curves without their widths, so that they match within 2 pixels."""
    return Lines.of(tracing.points)._replace(width=np.zeros(len(tracing.points)))


def _same_share(first: Lines, second: Lines) -> float:
    if not (len(first.xy) and len(second.xy)):
        return 0.0
    return float(np.average(np.minimum(*match(first, second)[1:]) >= WHOLE, weights=first.lengths))


def _packed_fibrils(rng: np.random.Generator, side: int) -> Curves:
    """Throw short fibrils along a field, and keep those that touch no other. Training uses another generator."""
    angles = rng.uniform(0, np.pi) + 0.45 * mottling((side, side), rng, 90)
    fibrils, nearest = [], np.full((side, side), np.inf)
    pixels = np.arange(side) + 1j * np.arange(side)[:, None]
    for _ in range(side**2 // 25):
        width, (x, y) = 3 ** rng.uniform(1, 2), rng.integers(side, size=2)
        along = np.arange(int(width * rng.uniform(4, 8)))
        points = complex(x, y) + (along - along.mean()) * np.exp(1j * (angles[y, x] + rng.normal(0, 0.08)))
        fibril = Curves.single(points)
        if fibril.xy.min() < 8 or fibril.xy.max() > side - 8 or fibril.at(nearest).min() < 0.62 * width + 0.5:
            continue
        # How far each pixel lies outside the bodies of the fibrils so far.
        near = np.abs(pixels - points.mean()) < len(points) / 2 + 15
        distance = np.abs(pixels[near][:, None] - points).min(axis=1)
        nearest[near] = np.minimum(nearest[near], distance - 0.62 * width)
        depth = rng.uniform(0.2, 0.5) * (1 + 0.25 * np.sin(along / rng.uniform(8, 20) + rng.uniform(0, 7)))
        fibrils.append(fibril.with_fields(width=np.full(len(along), width), depth=depth))
    return Curves.concatenate(fibrils)


def plage(seed: int, side: int = 480) -> dict[str, float]:
    """Score fibrils that are four to eight widths long, and are packed side by side and end to end."""
    rng, shape = np.random.default_rng(seed), (side, side)
    layer = _packed_fibrils(rng, side)
    ground = 0.25 * mottling(shape, rng, 40) + 0.04 * mottling(shape, rng, 3)
    image = ndimage.gaussian_filter(np.exp(ground - summed_depth(layer, shape)), 0.7) + rng.normal(0, 0.01, shape)
    found = Lines.of(trace(image).points)
    best, covered, own = match(Lines(layer.xy, layer.owners, layer["width"]), found)
    members = np.bincount(best[covered >= 0.5], minlength=len(found.lengths))
    return {
        "F1 of whole fibrils": 2 * np.sum(np.minimum(covered, own) >= WHOLE) / (len(layer) + len(members)),
        "Share of the length in chains": np.average(members > 1, weights=found.lengths),
    }


def _turned(frame: np.ndarray, arcsec: float, degrees: float, mirror: bool) -> tuple[sf.FibrilTracing, Lines]:
    """Trace the inscribed circle of a turned frame, and return its curves on the frame's own pixels too."""
    centre = complex(*frame.shape[::-1]) / 2 - (0.5 + 0.5j)

    def to_frame(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        offsets = x + 1j * y - centre
        return centre + (offsets.conj() if mirror else offsets) * np.exp(1j * np.radians(degrees))

    places = to_frame(*np.indices(frame.shape)[::-1])
    image = ndimage.map_coordinates(frame, [places.imag, places.real], order=5, mode="reflect")
    tracing = trace(np.where(np.abs(places - centre) < min(frame.shape) / 2 - 2, image, np.nan), arcsec)
    lines = _thin_lines(tracing)
    points = to_frame(*lines.xy.T)
    return tracing, lines._replace(xy=np.column_stack([points.real, points.imag]))


def _turned_pair(frame: np.ndarray, arcsec: float, seed: int) -> dict[str, float]:
    angles = np.random.default_rng(seed).uniform(0, 180, 2)
    (one, first), (two, second) = _turned(frame, arcsec, angles[0], False), _turned(frame, arcsec, angles[1], True)
    best, covered, _ = match(first, second)
    ours, theirs = one.catalog[covered >= 0.3], two.catalog[best[covered >= 0.3]]
    change, precise = np.abs(ours["length"] - theirs["length"]), ours["length_error"] < 0.1 * ours["length"]
    return {
        "Mirrored and turned: the same fibrils": _same_share(first, second),
        "``length_error`` covers the change": np.mean(change <= np.hypot(ours["length_error"], theirs["length_error"])),
        "Fibrils with an error under 10%": precise.mean(),
        "those whose length holds to 25%": np.sum(precise & (change < 0.25 * ours["length"])) / max(precise.sum(), 1),
    }


def two_ways(frame: np.ndarray, arcsec: float) -> dict[str, float]:
    """Compare tracings of one frame that is mirrored and turned, or that has other pixels."""
    # A few long fibrils decide much of the score of one pair.
    pairs = [_turned_pair(frame, arcsec, seed) for seed in range(6)]
    plain, finer = trace(frame, arcsec), trace(frame, arcsec / 4)
    enlarged = trace(ndimage.zoom(frame, 1.7, order=5), arcsec / 1.7)
    return {name: np.mean([pair[name] for pair in pairs]) for name in pairs[0]} | {
        "The same fibrils, in the worst pair": min(pair["Mirrored and turned: the same fibrils"] for pair in pairs),
        "Declared four times finer: the same fibrils": _same_share(_thin_lines(plain), _thin_lines(finer)),
        "Count on pixels 1.7 times finer, over the count": len(enlarged) / len(plain),
    }


def disks(paths: list[Path]) -> dict[str, float]:
    """Score each pair of successive disks that were taken on one day."""
    dates = {path: datetime.strptime("".join(filter(str.isdigit, path.stem))[:14], "%Y%m%d%H%M%S") for path in paths}
    pairs = [pair for pair in pairwise(paths) if dates[pair[0]].date() == dates[pair[1]].date()]
    tracings = [[sf.trace_fibrils(sf.read_map(path, date=dates[path])) for path in pair] for pair in pairs]
    found = np.concatenate(
        [confirmed(curves_of(one.points), one.grid, curves_of(two.points), two.grid) for one, two in tracings]
    )
    return {
        "Share confirmed hours later": found.mean(),
        "Confirmed curves on a disk": found.sum() / len(pairs),
        "Mean ``confidence``": np.concatenate([first.catalog["confidence"].value for first, _ in tracings]).mean(),
    }


def _chance_curves(path: Path) -> int:
    quiet = np.log(_picture(path)[768:1280, 768:1280] + 10)
    return len(trace(np.exp(scrambled(quiet, np.random.default_rng(0))), 1.05))


def run() -> list[Table]:
    data = real_data()
    nvst = _picture(sorted((data / "nvst").glob("*.jpg"))[5])
    columns = [two_ways(frames()[0][0], 0.1), two_ways(nvst, 0.165)]
    quiet, spot = (
        trace(_picture(data / f"crisp/{name}.png"), 0.059).catalog["length"].value.sum()
        for name in ("quiet_wideband", "sunspot_8542")
    )
    bbso = sorted(data.glob("bbso_2015/bbso_halph_fl_*"))
    gong = [*sorted(data.glob("gong/*.jpeg")), data / "gong_clear/20110123174914Mh.jpeg"]
    scenes = {
        "Simulated plage": plage(0),
        "DKIST threads": {"Fibrils": str(len(trace(_picture(data / "dkist/vbi_halpha.png"), 0.06)))},
        "CRISP": {"Length on granulation, over a sunspot's": quiet / spot},
        "Scrambled quiet GONG, 4 x 512 x 512": {"Curves": str(sum(map(_chance_curves, gong)))},
        "BBSO disks that the confidence is fitted to": disks(bbso[:4]),
        "BBSO disks of later days": disks(bbso[4:]),
    }
    return [
        Table(
            "One frame, traced in two ways",
            ["measure", "GST", "NVST"],
            [[name, *(column[name] for column in columns)] for name in columns[0]],
            "The first four rows are means over six pairs of random angles. "
            "The same fibrils are the share of the traced length that comes back as curves which each cover 70% of the "
            "other, within 2 pixels. Lengths are compared where 30% of a fibril comes back, and the joint error should "
            "cover 68% of the changes. The network was trained on neither frame.",
        ),
        Table(
            "Plage, fine threads, granulation and full disks",
            ["scene", "measure", "value"],
            [[scene, name, value] for scene, scores in scenes.items() for name, value in scores.items()],
            "The plage has packed fibrils that are four to eight widths long, and a chain is a curve that covers half "
            "of two of them or more. A curve on a disk is confirmed if 40% of it lies within 10 pixels and 30 deg of "
            "the curves of the next disk of that day, after the solar rotation.",
        ),
    ]
