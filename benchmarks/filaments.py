"""Filaments against people's outlines, from day to day, at other scales, and where there are none."""

import json
import warnings
from collections import Counter
from datetime import datetime
from itertools import compress, pairwise
from pathlib import Path

import astropy.units as u
import numpy as np
import sunpy.map
from astropy.table import QTable
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.draw import polygon

import sunkit_fibril as sf
from benchmarks.harness import Table, real_data
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.catalog import curves_of
from sunkit_fibril.fibrils.curves.resampling import resample

HANDS = {"left": "sinistral", "right": "dextral"}
DEFAULT = sf.find_filaments.__kwdefaults__["threshold"]


def disk(path: Path) -> sunpy.map.GenericMap:
    return sf.read_map(path, date=datetime.strptime("".join(filter(str.isdigit, path.stem)), "%Y%m%d%H%M%S"))


def with_data(smap: sunpy.map.GenericMap, data: np.ndarray) -> sunpy.map.GenericMap:
    return sunpy.map.Map(np.ascontiguousarray(data), smap.meta.copy())


def best_overlap(labels: np.ndarray, sizes: np.ndarray, inside: tuple) -> tuple[int, float]:
    """Return the label that covers most of some pixels, and its intersection over union with them."""
    shared = np.bincount(labels[inside], minlength=len(sizes))
    label = 1 + shared[1:].argmax()
    return label, shared[label] / (len(inside[0]) + sizes[label] - shared[label])


def covered_share(spine: list, spines: Curves, height: int) -> float:
    """Return the largest share of a drawn spine that lies within 8 pixels of one of ours."""
    x, y = np.transpose(spine)
    points = resample(Curves.single(x + 1j * (height - 1.0 - y)), step=1).xy
    return max((np.mean(KDTree(each.xy).query(points)[0] <= 8) for each in spines), default=0)


def against_people() -> list[Table]:
    scores, hands = {threshold: Counter() for threshold in (0.5, 0.6, DEFAULT, 0.8)}, Counter()
    for number, path in enumerate(sorted(real_data().glob("magfilo/*.json"))):
        smap = disk(next(real_data().glob(f"gong*/{path.stem}.jpeg")))
        found = sf.find_filaments(smap, threshold=0.5)
        catalog, spines = found.catalog, curves_of(found.spines.points)
        for threshold, score in scores.items():
            kept = np.append(False, catalog["confidence"] >= threshold)
            labels = (found.labels.data * kept[found.labels.data])[::-1]
            sizes = np.bincount(labels.ravel(), minlength=len(kept) + 1)
            for drawn in json.loads(path.read_text())["annotators"]:
                score.update(drawn=len(drawn), found=int(kept.sum()), disks=1)
                for one in drawn:
                    inside = polygon(*(np.array(one["polygon"]).T[::-1] - 0.5), labels.shape)
                    label, overlap = best_overlap(labels, sizes, inside)
                    whole = covered_share(one["spine"], spines.select(kept[1:]), len(labels)) >= 0.7
                    score.update(overlap=overlap * (overlap > 0.5), matched=int(overlap > 0.5), whole=int(whole))
                    if threshold == DEFAULT and overlap > 0.2 and one["chirality"] in HANDS:
                        hand = catalog["chirality"][label - 1]
                        hands.update(known=1, called=int(hand != "unknown"), right=int(hand == HANDS[one["chirality"]]))
        if number % 6 == 0:
            mirrored = sf.find_filaments(with_data(smap, smap.data[:, ::-1]))
            for label, hand in mirrored.catalog[mirrored.catalog["chirality"] != "unknown"].iterrows(
                "label", "chirality"
            ):
                twin = np.bincount(found.labels.data[:, ::-1][mirrored.labels.data == label]).argmax()
                hands.update(
                    mirrored=1, flipped=int(twin > 0 and catalog["chirality"][twin - 1] not in (hand, "unknown"))
                )
    rows = [
        [
            f"{threshold}{' (default)' * (threshold == DEFAULT)}",
            score["found"] / score["disks"],
            2 * score["overlap"] / (score["drawn"] + score["found"]),
            *(score[name] / score["drawn"] for name in ("matched", "whole")),
        ]
        for threshold, score in scores.items()
    ]
    shares = (("called", "known"), ("right", "called"), ("flipped", "mirrored"))
    return [
        Table(
            "Filaments against people's outlines",
            ["``threshold``", "found a disk", "panoptic quality", "outlines matched", "spines whole"],
            rows,
            f"{scores[DEFAULT]['drawn']} filaments that MAGFiLO's annotators drew on {number + 1} GONG disks "
            "(Ahmadzadeh et al. 2024; CC BY-NC 4.0). "
            "An outline is matched if the intersection over union is above 0.5. The "
            "panoptic quality is the sum of those ratios over the mean of the two counts. A spine is whole if one of "
            "ours runs along 70% of it. The :doc:`model card <model_card>` says how far these disks are a test.",
        ),
        Table(
            "Chirality",
            ["named, of those that people named", "the same as theirs", "reversed in a mirror"],
            [[f"{hands[part] / hands[whole]:.2f} of {hands[whole]}" for part, whole in shares]],
            "The same disks, of which every sixth was also mirrored.",
        ),
    ]


def large(filaments: sf.Filaments) -> np.ndarray:
    catalog = filaments.catalog
    return catalog["label"][(catalog["length"] > 60 * u.Mm) & (abs(catalog["longitude"]) < 45 * u.deg)]


def follow(first: sf.Filaments, second: sf.Filaments) -> dict[str, list]:
    """Return whether each large filament is linked, and how the areas and lengths of their tracks change."""
    sightings = sf.analysis.track_filaments([first, second]).sightings
    listed = sightings[sightings["label"] > 0]
    earlier, later = (listed[listed["frame"] == frame] for frame in (0, 1))
    tracks = earlier["track"][np.isin(earlier["label"], large(first))]
    changes, covered = [], []
    for track in set(tracks) & set(later["track"]):
        old, new = (
            found.catalog[seen["label"][seen["track"] == track] - 1]
            for found, seen in ((first, earlier), (second, later))
        )
        changes.append(abs(new["area"].sum() / old["area"].sum() - 1))
        covered.append(
            abs(new["length"][0] - old["length"][0]) < np.hypot(new["length_error"][0], old["length_error"][0])
        )
    return {
        "seen": list(np.isin(tracks, sightings["track"][sightings["frame"] == 1])),
        "listed": list(np.isin(tracks, later["track"])),
        "change": changes,
        "covered": covered,
    }


def painted_out(maps: list, found: list, start: int) -> str:
    """Paint the largest filament over with the quiet Sun beside it from one frame on, and describe the new events."""
    tracks = sf.analysis.track_filaments(found)
    seen = tracks.sightings[(tracks.sightings["frame"] == start) & (abs(tracks.sightings["longitude"]) < 45 * u.deg)]
    history, changed = tracks.history(seen["track"][seen["area"].argmax()]), list(found)
    for frame in range(start, len(maps)):
        hole = ndimage.maximum_filter(
            np.isin(found[frame].labels.data, history["label"][history["frame"] == frame]), 13
        )
        contrast = np.nan_to_num(found[frame].contrast.data)
        ratio = (1 + np.roll(contrast, 70, axis=0).clip(-0.08, 0.08)) / (1 + contrast)
        changed[frame] = sf.find_filaments(with_data(maps[frame], maps[frame].data * np.where(hole, ratio, 1)))
    old, events = tracks.events["kind", "frame", "label"], sf.analysis.track_filaments(changed).events
    new = events[
        [row["frame"] < start and tuple(row["kind", "frame", "label"]) not in set(old.iterrows()) for row in events]
    ]
    right = (new["after"] == tracks.frames["time"][start - 1]) & (new["before"] == tracks.frames["time"][start])
    return f"{len(new)}, of which {right.sum()} at the right time"


def over_days() -> Table:
    maps = [disk(path) for path in sorted(real_data().glob("bbso_2015/*_fl_*"))]
    found = list(map(sf.find_filaments, maps))
    strangers = (sf.find_filaments(with_data(smap, smap.data[::-1])) for smap in maps[1:])
    right = [follow(*pair) for pair in pairwise(found)]
    wrong = [follow(*pair) for pair in zip(found, strangers, strict=False)]
    one_day = list(compress(right, (second.date - first.date < 6 * u.h for first, second in pairwise(maps))))

    def pooled(pairs: list[dict[str, list]], name: str) -> list:
        return [value for pair in pairs for value in pair[name]]

    def linked(pairs: list[dict[str, list]]) -> str:
        return "; ".join(f"{np.mean(pooled(pairs, name)):.2f}" for name in ("seen", "listed"))

    tracks = sf.analysis.track_filaments(found)
    return Table(
        "Filaments from day to day",
        ["measure", "value"],
        [
            ["Large filaments", len(pooled(right, "seen"))],
            ["Seen in the next frame, if only faintly; listed there", linked(right)],
            ["The same, with that frame upside down", linked(wrong)],
            ["Median change of their area within a day", f"{np.median(pooled(one_day, 'change')):.0%}"],
            ["Changes of length in a day that are within the errors", f"{np.mean(pooled(one_day, 'covered')):.0%}"],
            ["Tracks; events", f"{len(tracks)}; {len(tracks.events)}"],
            ["New events, with a filament painted out", painted_out(maps, found, 6)],
        ],
        "Nine BBSO disks of 2015 August 1 to 5, on which the confidence, the error of the length and the linking "
        "were also calibrated. Four were backgrounds in training. Large filaments are over "
        "60 Mm long, and within 45 degrees of the central meridian.",
    )


def longest(catalog: QTable) -> str:
    rows = catalog[np.argsort(-catalog["length"])[:1]]
    return "".join(f"{row['length'].value:.0f} +/- {row['length_error'].value:.0f}" for row in rows) or "none"


def other_inputs() -> Table:
    smap = disk(real_data() / "bbso_2015/bbso_halph_fl_20150804_183249.jpg")
    variants = {
        "As it is": smap,
        "Limb darkening removed by BBSO": disk(real_data() / "bbso_2015/bbso_halph_fr_20150804_183249.jpg"),
        "0.5 arcsec a pixel": smap.resample([4096, 4096] * u.pix),
        **{f"{factor} arcsec a pixel": smap.superpixel([factor] * 2 * u.pix) for factor in (2, 5)},
    }
    rng, (y, x) = np.random.default_rng(0), np.indices(smap.data.shape) - 1024.0
    clear = np.where(np.hypot(x, y) < 947, 100 + 60 * np.sqrt(np.maximum(1 - (x * x + y * y) / 947**2, 0)), 3)
    for grain in (1, 3):
        noise = ndimage.gaussian_filter(rng.normal(size=clear.shape), grain)
        variants[f"Noise, smooth over {grain} arcsec"] = with_data(smap, clear * (1 + 0.04 * noise / noise.std()))
    variants["Simulated, with four sunspots alone"] = sf.data.simulate_filaments(count=0, sunspots=4).image
    catalogs = {name: sf.find_filaments(each, keep_spoiled=True).catalog for name, each in variants.items()}
    return Table(
        "Filaments at other scales, and where there are none",
        ["input", "filaments", "total area, square Mm", "greatest length and its error, Mm"],
        [[name, len(each), each["area"].value.sum(), longest(each)] for name, each in catalogs.items()],
        "The first five rows are one BBSO disk.",
    )


def run() -> list[Table]:
    with warnings.catch_warnings(action="ignore", category=sf.SunkitFibrilWarning):
        return [*against_people(), over_days(), other_inputs()]
