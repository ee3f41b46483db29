import numpy as np
import pytest
import torch

import sunkit_fibril as sf
from sunkit_fibril.fibrils.network import inference, weights
from sunkit_fibril.fibrils.network.building import build_network, choose_device
from sunkit_fibril.fibrils.preprocess import prepare_map

CPU = torch.device("cpu")
FIBRILNET = weights.SHIPPED_WEIGHTS["fibrilnet"]


def test_the_papers_network_has_its_number_of_weights():
    with torch.device("meta"):
        network = build_network("paper")
    assert sum(weight.numel() for weight in network.parameters()) == 21_986_369


def test_the_papers_dropout_stays_on_while_its_normalisation_is_fixed():
    network = build_network("paper", 4).eval()
    before = {name: value.clone() for name, value in network.state_dict().items()}
    contrast = np.random.default_rng(0).normal(size=(40, 50)).astype("f4")
    _, variance = inference.predict(network, contrast, np.ones(contrast.shape, bool), samples=4, seed=0)
    assert variance.max() > 0
    assert all(torch.equal(value, before[name]) for name, value in network.state_dict().items())


def test_tiles_leave_no_seams(scene, monkeypatch):
    working = prepare_map(scene.image, polarity="dark").working
    network, _ = weights.load_network(FIBRILNET, CPU)
    arguments = (network, working.contrast[:197, :229], working.valid[:197, :229])
    whole = inference.predict(*arguments, samples=70, seed=0)
    monkeypatch.setattr(inference, "_TILE", 140)
    np.testing.assert_allclose(inference.predict(*arguments, samples=70, seed=0), whole, atol=2e-5)


def test_sampling_the_head_is_sampling_the_whole_network(scene):
    contrast = prepare_map(scene.image, polarity="dark").working.contrast[:48, :48].copy()
    network = weights.read_model(FIBRILNET).network.eval()
    batch = torch.from_numpy(contrast).expand(150, -1, -1)
    with torch.no_grad():
        passes = network(batch, torch.ones_like(batch), torch.Generator().manual_seed(0)).sigmoid().numpy()
    loaded, _ = weights.load_network(FIBRILNET, CPU)
    mean, variance = inference.predict(loaded, contrast, np.ones((48, 48), bool), samples=2000, seed=1)
    np.testing.assert_allclose(mean, passes.mean(axis=0), atol=0.04)
    assert variance.sum() == pytest.approx(passes.var(axis=0).sum(), rel=0.3)


def test_the_shipped_weights_are_small_and_read_once():
    assert sum(file.stat().st_size for file in FIBRILNET.parent.iterdir()) < 5e6
    assert weights.load_network(None, CPU)[0] is weights.load_network(None, CPU)[0]


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-100], lambda data: data[:-9] + b"garbled!!", lambda data: b"", lambda data: b"not a model"],
    ids=["truncated", "garbled", "empty", "foreign"],
)
def test_damaged_weights_are_refused(scene, tmp_path, spoil):
    (tmp_path / "model").write_bytes(spoil(weights.SHIPPED_WEIGHTS["default"].read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        sf.trace_fibrils(scene.image, model=tmp_path / "model")


def test_a_missing_or_newer_model_is_refused(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="no model file"):
        weights.read_model(tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(weights, "FORMAT_VERSION", weights.FORMAT_VERSION + 1)
        weights.write_model(tmp_path / "model", weights.read_model(None), overwrite=False)
    with pytest.raises(ValueError, match="upgrade"):
        weights.read_model(tmp_path / "model")


def test_the_gpu_of_a_mac_is_used_only_on_request(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    assert (choose_device(None), choose_device("mps").type) == (CPU, "mps")


@pytest.mark.skipif(choose_device(None) == CPU, reason="needs a GPU")
def test_a_gpu_finds_the_fibrils_that_the_cpu_does(scene):
    on_gpu, on_cpu = (sf.trace_fibrils(scene.image, device=device) for device in (None, "cpu"))
    np.testing.assert_allclose(on_gpu.probability.data, on_cpu.probability.data, atol=0.02)
    assert len(on_gpu.catalog) == len(on_cpu.catalog)
