import astropy.units as u
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril.fibrils.metrics import centre_line_scores, thicken
from sunkit_fibril.fibrils.network.symmetry import is_symmetric
from sunkit_fibril.fibrils.network.views import PRESENCE
from sunkit_fibril.fibrils.network.weights import read_model, write_model
from sunkit_fibril.fibrils.training import batches, calibration
from sunkit_fibril.fibrils.training.batches import Batches
from sunkit_fibril.fibrils.training.calibration import refit_angle_error
from sunkit_fibril.fibrils.training.data import make_frames, split_frames
from sunkit_fibril.fibrils.training.loop import TrainingRun
from sunkit_fibril.fibrils.training.patches import SIDE, fibrilnet_batch

SCALE = 0.1 * u.arcsec / u.pix


@pytest.fixture(scope="module")
def pairs():
    scenes = [sf.data.simulate_fibrils(shape=(112, 128), rng=seed) for seed in range(3)]
    return [scene.image for scene in scenes], [scene.labels.data > 0 for scene in scenes]


@pytest.fixture(autouse=True)
def few_scenes(monkeypatch):
    """Making scenes is most of the cost of a short run."""
    monkeypatch.setattr(batches, "_KEPT_SCENES", 4)


def checksum(path):
    return read_model(path).description["checksum"]


def test_training_learns(pairs, tmp_path):
    report = sf.train(*pairs, output=tmp_path / "model", width=8, steps=40)
    assert report.held_out == [1]
    assert is_symmetric(
        named for named in read_model(report.model).network.named_parameters() if "continuity" not in named[0]
    )
    # The loss also falls for a network that only learns how rare fibrils are. That one scores 1 here.
    cells, targets, *_ = Batches(make_frames(pairs[0][1:2], pairs[1][1:2], "dark"), seed=1)(0)
    with torch.no_grad():
        probability = read_model(report.model).network(torch.from_numpy(cells))[..., PRESENCE].sigmoid().numpy()
    on_fibril, counts = (targets[..., PRESENCE, part] == 1 for part in range(2))
    assert probability[on_fibril & counts].mean() / probability[~on_fibril & counts].mean() > 4
    assert np.isfinite(sf.trace_fibrils(pairs[0][1], model=report.model, samples=4).probability.data).all()
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    with pytest.raises(FileExistsError):
        sf.train(*pairs, output=tmp_path / "model")


def test_fine_tuning_without_labels_starts_from_the_shipped_skill(pairs, tmp_path):
    report = sf.train(pairs[0], output=tmp_path / "model", start="shipped", steps=1)
    assert report.history["fcfp"][-1] > 0.5
    own, shipped = (sf.trace_fibrils(pairs[0][0], model=model) for model in (report.model, None))
    assert own.mask.meta["model"] != shipped.mask.meta["model"]
    assert len(own.catalog) > 0


def test_the_angle_error_is_refitted_and_travels_in_the_model_file(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "_ENOUGH_POINTS", 1000)
    model, errors = read_model(None), []
    model.network.angle_error_powers[0] += 1
    for name in ("wrong", "refitted"):
        write_model(tmp_path / name, model, overwrite=False)
        errors.append(sf.trace_fibrils(pairs[0][0], model=tmp_path / name).points["orientation_error"])
        refit_angle_error(model.network, 0, 3 * (name == "wrong"))
    shipped = sf.trace_fibrils(pairs[0][0]).points["orientation_error"]
    assert u.allclose(errors[0], np.e * shipped, rtol=1e-5)
    assert 0.7 < np.median(errors[1] / shipped) < 1.4


def test_a_tracing_is_its_own_label(scene):
    tracing = sf.trace_fibrils(scene.image, min_width=0.25 * u.arcsec)
    (frame,) = make_frames([tracing], None, "dark")
    assert np.array_equal(frame.centre_lines, tracing.mask.data > 0)
    assert len(np.unique(frame.truth.owners)) == len(tracing.catalog)
    assert not frame.incomplete.any()


def test_a_short_fine_tuning_on_a_tiny_image_does_no_harm(tracing, tmp_path):
    tiny = tracing.submap([60, 60] * u.pix, top_right=[120, 120] * u.pix)
    report = sf.train(tiny, output=tmp_path / "model", start="shipped", steps=2)
    other = sf.data.simulate_fibrils(shape=(160, 160), layout="canopy").image
    own, shipped = (sf.trace_fibrils(other, model=model).catalog for model in (report.model, None))
    assert len(own) == pytest.approx(len(shipped), rel=0.15)
    assert own["epistemic"].mean() < 2 * shipped["epistemic"].mean()


def test_dashed_labels_are_no_evidence_against_other_fibrils(pairs):
    image, line = pairs[0][0], pairs[1][0]
    whole, dashed = make_frames([image, image], [line, thicken(line, origin="lower")], "dark")
    assert not whole.incomplete.any()
    assert dashed.incomplete.all()
    assert np.isnan(dashed.truth["from_end"]).all()


@pytest.mark.parametrize("architecture", ["default", "fibrilnet", "paper"])
def test_an_interrupted_run_resumes_to_the_same_weights(pairs, tmp_path, monkeypatch, architecture):
    # A GPU does not add numbers in a fixed order.
    options = {"architecture": architecture, "width": 2, "steps": 3, "validation": 0, "device": "cpu"}
    sf.train(*pairs, output=tmp_path / "whole", **options)
    descend, taken = TrainingRun._descend, []

    def interrupted_once(run, loss):
        taken.append(run.step)
        if taken == [0, 1]:
            raise KeyboardInterrupt
        descend(run, loss)

    monkeypatch.setattr(TrainingRun, "_descend", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        sf.train(*pairs, output=tmp_path / "parts", **options)
    with pytest.raises(FileExistsError, match="other images or options"):
        sf.train(*pairs, output=tmp_path / "parts", rng=1, **options)
    sf.train(*pairs, output=tmp_path / "parts", **options)
    assert taken == [0, 1, 1, 2]
    assert checksum(tmp_path / "parts") == checksum(tmp_path / "whole")


@pytest.mark.parametrize("architecture", ["default", "fibrilnet", "paper"])
def test_divergence_leaves_a_good_checkpoint(pairs, tmp_path, architecture):
    with pytest.raises(FloatingPointError, match="diverged"):
        sf.train(*pairs, output=tmp_path / "model", architecture=architecture, width=2, steps=5, learning_rate=1e9)
    assert not (tmp_path / "model").exists()
    corner = pairs[0][0].submap([0, 0] * u.pix, top_right=[47, 47] * u.pix)
    tracing = sf.trace_fibrils(corner, model=tmp_path / "model.checkpoint", samples=2)
    assert np.isfinite(tracing.probability.data).all()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda labels: labels[:2], "3 images but 2 labels"),
        (lambda labels: [label[1:] for label in labels], "has shape"),
        (lambda labels: [~label for label in labels], "inverted"),
        (lambda labels: [ndimage.gaussian_filter(label * 1.0, 1) for label in labels], "not binary"),
        (lambda labels: [label[::-1] for label in labels], "does not match its image"),
        (lambda labels: [label * 0 for label in labels], "nothing to learn"),
    ],
)
def test_bad_labels_are_named(pairs, tmp_path, spoil, words):
    with pytest.raises(ValueError, match=words):
        sf.train(pairs[0], spoil(pairs[1]), output=tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_thick_labels_come_back_to_their_centre_lines(pairs):
    image, line = pairs[0][0], pairs[1][0]
    thick = (thicken(line, origin="lower"), ndimage.binary_dilation(line))
    for frame in make_frames([image, image], thick, "dark"):
        assert centre_line_scores(frame.centre_lines, line, tolerance=1).f1 > 0.95
        assert frame.centre_lines.sum() < 1.25 * line.sum()


def test_a_folder_pairs_files_by_name(pairs, tmp_path):
    for folder in ("image", "label"):
        (tmp_path / folder).mkdir()
    with pytest.raises(ValueError, match="empty"):
        sf.read_training_folder(tmp_path)
    for name, image, label in zip("ab", *pairs, strict=False):
        image.save(tmp_path / "image" / f"{name}.fits")
        Image.fromarray(label[::-1]).save(tmp_path / "label" / f"{name}.PNG")
    (tmp_path / "image" / "notes.txt").touch()
    images, labels = sf.read_training_folder(tmp_path)
    assert np.array_equal(images[1].data, pairs[0][1].data)
    assert np.array_equal(labels[1].data > 0, pairs[1][1])
    (tmp_path / "label" / "a.PNG").unlink()
    with pytest.raises(ValueError, match="'a'"):
        sf.read_training_folder(tmp_path)


@given(st.integers(1, 300), st.floats(0, 0.5))
def test_held_out_frames_are_never_trained_on(count, share):
    trained, held_out = split_frames(count, share)
    assert trained
    assert not set(trained) & set(held_out)
    assert set(trained + held_out) <= set(range(count))
    assert bool(held_out) == (count > 1 and share > 0)


def test_patches_are_finite_with_targets_on_valid_pixels(pairs):
    frames = make_frames(*pairs, "dark")
    for seed in range(8):
        contrast, valid, target = fibrilnet_batch(frames, np.random.default_rng(seed))
        assert contrast.shape[1:] == (SIDE, SIDE)
        assert np.isfinite(contrast).all()
        assert ((target >= 0) & (target <= valid)).all()
