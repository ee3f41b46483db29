"""
Remake the shipped weights: ``python -m sunkit_fibril.fibrils.training.shipped DATA OUTPUT``.

``DATA`` holds ``gst/train``, ``gong_clear``, ``headers/gong.header``, ``crisp`` and ``bbso_2015``, as the model card
describes.
"""

import argparse
from collections.abc import Sequence
from datetime import datetime
from itertools import chain, permutations
from pathlib import Path

import astropy.units as u
import numpy as np
import sunpy.map
from astropy.io import fits
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.disk.surface import radial_distance
from sunkit_fibril._world.grid import Floats, SkyGrid
from sunkit_fibril.data.simulate.grounds import scrambled
from sunkit_fibril.fibrils.centrelines.confidence import confidence
from sunkit_fibril.fibrils.curves.resampling import resample
from sunkit_fibril.fibrils.network.building import choose_device, on_device
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork
from sunkit_fibril.fibrils.network.weights import StoredModel, shipped_continuity, write_model
from sunkit_fibril.fibrils.network.whole_fibrils import candidates, follow
from sunkit_fibril.fibrils.preprocess import prepare_map
from sunkit_fibril.fibrils.threshold import threshold_skeleton
from sunkit_fibril.fibrils.training.calibration import calibrate, fit_confidence, judge_scene
from sunkit_fibril.fibrils.training.continuity import teach_continuity
from sunkit_fibril.fibrils.training.data import frame_from_lines, make_frames, read_training_folder
from sunkit_fibril.fibrils.training.loop import TrainingRun
from sunkit_fibril.fibrils.training.recipes import RECIPES
from sunkit_fibril.fibrils.training.scenes import SHAPE, SPARSE, random_scene
from sunkit_fibril.fibrils.training.truth import Frame, join_truths
from sunkit_fibril.fibrils.training.twins import random_twins
from sunkit_fibril.io.atomic import check_writable
from sunkit_fibril.io.images import read_map

_STEPS = 20_000
# The days whose two BBSO frames calibrate the confidence on full disks. The later days are left for the benchmarks.
_BBSO_DAYS = ("20150801", "20150802")
# Hours later, a fibril lies within so many pixels and radians of where the solar rotation takes it.
_DRIFT, _TURN = 10, np.radians(30)
# The pixel of the planted scenes in arcsec, and about how many curves those BBSO disks list.
_GONG_PIXEL, _LISTED = 1.05, 450
#: The GST frames that the benchmarks use, by their place in time. Two on each side are not trained on either.
HELD_OUT = range(10, 221, 40)
# The first frames closely follow the paper's test image, and frame 205737 is a failed speckle reconstruction.
_FIRST_FRAME, _FAILED_FRAME = 4, "205737"


def gst_frames(folder: Path) -> list[Frame]:
    """Return every third of the GST frames that may be trained on."""
    images, labels = read_training_folder(folder, scale=0.1 * u.arcsec / u.pix)
    if labels is None:
        raise FileNotFoundError(f"There is no folder of labels in {str(folder)!r}.")
    files = sorted((folder / "image").iterdir())
    chosen = [
        index
        for index in range(_FIRST_FRAME, len(images), 3)
        if all(abs(index - other) > 2 for other in HELD_OUT) and _FAILED_FRAME not in files[index].name
    ]
    return make_frames([images[index] for index in chosen], [labels[index] for index in chosen], "dark")


def gong_frame(picture: Path, header: Path) -> Frame:
    """Return a GONG disk whose quiet Sun counts as empty, with the plainest fibrils of its active regions marked."""
    pixels = np.array(Image.open(picture).convert("L"), np.float32)[::-1]
    prepared = prepare_map(sunpy.map.Map(pixels, fits.Header.fromtextfile(header)), polarity="dark", like_labels=True)
    working, radius = prepared.working, radial_distance(prepared.image.grid)
    if radius is None:
        raise ValueError(f"The header {str(header)!r} does not say where the disk is.")
    excess = ndimage.gaussian_filter(working.intensity * working.valid, 3)
    excess = (excess - ndimage.gaussian_filter(excess, 50)) * (radius < 0.97)
    excess /= 1.48 * np.median(np.abs(excess[radius < 0.9]))
    from_plage, from_filaments = (ndimage.distance_transform_edt(~where) for where in (excess > 6, excess < -4.5))

    # Fibrils around plage are told from mottles by lying side by side.
    slope_y, slope_x = np.gradient(np.arcsinh(ndimage.gaussian_filter(working.contrast, 1.2)))
    squares = -((slope_x + 1j * slope_y) ** 2)
    combing = ndimage.gaussian_filter(squares, 9) / (ndimage.gaussian_filter(np.abs(squares), 9) + 1e-9)
    combed = (np.abs(combing) > 0.22) & (radius < 0.85)
    # Without its broad part, the contrast has no halo around bright plage.
    fine = working.contrast - ndimage.gaussian_filter(working.contrast, 4)
    lines = threshold_skeleton(_smooth_along(fine, np.angle(combing) / 2))
    frame = frame_from_lines(prepared, lines & combed & (from_plage > 7) & (from_plage < 90), complete=False)
    return frame._replace(incomplete=(from_plage < 70) | (from_filaments < 25) | (combed & (from_plage < 130)))


def empty_frame(image: NDArray[np.floating], valid: NDArray[np.bool_], zoom: float, *, coarse: bool = False) -> Frame:
    """Return a frame that holds no fibril."""
    intensity, nowhere = ((image - image[valid].mean()) / image[valid].std()).astype(np.float16), np.zeros_like(valid)
    return Frame(intensity, intensity, valid, nowhere, join_truths([]), nowhere, coarse, zoom)


def granulation_frame(picture: Path) -> Frame:
    """Return the granulation around a sunspot that fills the middle of a picture."""
    pixels = np.array(Image.open(picture).convert("F"))
    smooth = ndimage.gaussian_filter(pixels, 15)
    return empty_frame(pixels, ndimage.distance_transform_edt(smooth > 0.87 * np.median(smooth)) > 75, 0.87)


def scrambled_frame(frame: Frame, rng: np.random.Generator) -> Frame:
    """Return noise that has the power of the middle of a frame at every scale, and no direction."""
    middle = frame.intensity[tuple(slice(side // 2 - 256, side // 2 + 256) for side in frame.valid.shape)].astype(float)
    return empty_frame(scrambled(middle, rng), np.ones(middle.shape, bool), frame.zoom, coarse=frame.coarse)


def _smooth_along(contrast: NDArray[np.float32], angles: NDArray[np.floating]) -> NDArray[np.float32]:
    y, x = np.indices(contrast.shape, np.float32)
    places = ([y + step * np.sin(angles), x + step * np.cos(angles)] for step in range(-6, 7, 2))
    return 1.9 * np.mean([ndimage.map_coordinates(contrast, place, order=1) for place in places], axis=0)


def calibrate_disks(network: OrientedNetwork, folder: Path, frames: Sequence[Frame]) -> None:
    """Fit the confidence on full disks: to what a frame hours later shows too, and to scenes cut from ``frames``."""
    rng = np.random.default_rng(0)
    scenes = (judge_scene(network, random_scene(frames, rng, 1), _GONG_PIXEL) for _ in range(240))
    # Planted fibrils do not say which would last for hours, so only their filaments and sunspots count.
    planted = [(terms[deep := terms[:, 0] > 0.5], real[deep]) for terms, real in scenes]
    days = [[_disk(network, path) for path in sorted(folder.glob(f"bbso_halph_fl_{day}_*"))] for day in _BBSO_DAYS]
    # Only a listed curve can confirm another, so the fit is repeated with the likeliest of the first.
    for count in (None, _LISTED):
        verdicts = []
        for (grid, fibrils, terms), (later, others, other_terms) in chain(*(permutations(day) for day in days)):
            listed = others.select(np.argsort(-confidence(other_terms, network.calibration.cpu().numpy()))[:count])
            verdicts.append((terms, confirmed(fibrils, grid, listed, later)))
        fit_confidence(network.calibration[1], planted + verdicts)


def confirmed(curves: Curves, grid: SkyGrid, others: Curves, other_grid: SkyGrid) -> NDArray[np.bool_]:
    """Tell which curves lie, for 40% of their length, along those of a disk that was seen hours apart."""
    x, y = other_grid.to_pixels(grid.carry(grid.to_sky(*curves.xy.T), other_grid))
    moved = curves.with_points(np.nan_to_num(x + 1j * y))
    distance, nearest = KDTree(others.xy).query(moved.xy)
    turn = np.abs(np.angle((moved.tangents() / others.tangents()[nearest]) ** 2)) / 2
    return moved.mean(1.0 * ((distance < _DRIFT) & (turn < _TURN))) > 0.4


def _disk(network: OrientedNetwork, path: Path) -> tuple[SkyGrid, Curves, Floats]:
    prepared = prepare_map(read_map(path, date=datetime.strptime(path.stem[-15:], "%Y%m%d_%H%M%S")), polarity="dark")
    fibrils, terms = candidates(network, prepared)
    return prepared.image.grid, resample(fibrils.with_points(prepared.working.to_input(fibrils.points)), step=1), terms


def main() -> None:
    """Train from random weights, or go on from the checkpoint of an interrupted run."""
    parser = argparse.ArgumentParser(description="Remake the shipped weights.")
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=_STEPS)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    data, output, steps = arguments.data, check_writable(arguments.output, overwrite=False), arguments.steps
    fields = gst_frames(data / "gst/train")
    disks = [gong_frame(path, data / "headers/gong.header") for path in sorted((data / "gong_clear").iterdir())[::2]]
    empty = [scrambled_frame(frame, rng) for frame in disks + fields[::10]]
    granulation = [granulation_frame(data / "crisp/sunspot_wideband.png")]
    frames = fields + disks + empty + 12 * granulation

    network = on_device(OrientedNetwork(OrientedNetwork.default_width), choose_device(None))
    network.load_state_dict(shipped_continuity(), strict=False)
    settings = {"steps": steps, "learning_rate": RECIPES["default"].learning_rate, "seed": 0, "bfloat16": False}
    run = TrainingRun(network, settings, output)
    run.resume(discard=False)
    run.finish(frames, [])

    # A scene holds few planted fibrils, which are the only truth on real ground, and few kinks, gaps and false trails.
    count = range(steps // 100 + 1)
    kinds = ((fields, 1.0), (frames, 0.25), (frames, 0.25), (granulation, 1.0))
    scenes = [random_scene(some, rng, real_share) for _ in count for some, real_share in kinds]
    scenes += [random_scene(frames, rng, 0, SPARSE) for _ in count]
    followed = [(scene, follow(network, scene.intensity, scene.valid)) for scene in scenes]
    pairs = [random_twins(network, fields + disks, SHAPE[0], rng) for _ in range(steps // 150 + 1)]
    teach_continuity(network, followed, pairs, [0.004], steps // 16 + 1)
    calibrate(network, frames, 0, steps)
    calibrate_disks(network, data / "bbso_2015", disks + empty[: len(disks)])
    write_model(output, StoredModel(network, {"training": settings}, {}), overwrite=False)
    run.checkpoint.unlink()


if __name__ == "__main__":
    main()
