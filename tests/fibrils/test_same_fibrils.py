"""The Sun decides which fibrils are listed, and not the pixels: their size, their number or the way they are turned."""

import astropy.units as u
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

import sunkit_fibril as sf
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.data.simulate.grounds import combed_field
from sunkit_fibril.data.simulate.layers import Style, grow_layer, summed_depth
from sunkit_fibril.fibrils.centrelines.consensus import consensus
from sunkit_fibril.fibrils.centrelines.strips import CHANNELS, SIDED_CHANNELS
from sunkit_fibril.fibrils.network.views import ANGLE, CELL_COLUMNS, CELL_ROWS, OFFSET
from sunkit_fibril.fibrils.network.weights import read_model
from sunkit_fibril.fibrils.resolution import resolving_pixel


@pytest.fixture(scope="module")
def plage():
    """Short fibrils, packed side by side and end to end, and their image."""
    rng, shape = np.random.default_rng(0), (224, 224)
    style = Style((3, 7), (5, 8), (0.2, 0.5), crowding=6, taper=0.05, broken=0, end_gap=0.6)
    layer = grow_layer(combed_field(shape, rng, 90, 0.4), shape, style, rng)
    return layer, np.exp(-summed_depth(layer, shape)) + rng.normal(0, 0.01, shape)


def pixel_for(image):
    return resolving_pixel(image.astype(np.float32), np.ones(image.shape, bool))


@pytest.mark.parametrize("zoom", [0.6, 1.7, 4])
def test_the_working_pixel_follows_the_fibrils_and_not_the_sampling_or_the_noise(plage, zoom):
    resampled = ndimage.zoom(plage[1], zoom) + np.random.default_rng(1).normal(0, 0.05, [round(224 * zoom)] * 2)
    assert pixel_for(resampled) / zoom == pytest.approx(pixel_for(plage[1]), rel=0.12)


@pytest.mark.parametrize("sigma", [0, 1, 3])
def test_noise_keeps_its_own_pixels(sigma):
    assert pixel_for(ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(400, 400)), sigma)) == 1


def test_short_fibrils_are_not_chained_at_any_declared_scale_or_sampling(plage, trace_array):
    layer, image = plage
    tracing, finer, enlarged = trace_array(image), trace_array(image, 0.025), trace_array(ndimage.zoom(image, 2), 0.05)
    assert np.array_equal(finer.labels.data, tracing.labels.data)
    assert u.isclose(4 * finer.min_width, tracing.min_width)
    assert len(enlarged) == pytest.approx(len(tracing), rel=0.1)
    points = tracing.points
    true = layer.owners[KDTree(layer.xy).query(np.c_[points["x"].value, points["y"].value])[1]]
    purity = [np.bincount(own := true[points["label"] == label]).max() / len(own) for label in tracing.catalog["label"]]
    assert np.mean(np.array(purity) > 0.8) > 0.9
    assert len(tracing) > 0.7 * len(layer)


def test_the_error_of_a_length_tells_which_lengths_change_in_a_mirror(real_data, trace_array):
    image = np.array(Image.open(min((real_data / "gst/train/image").iterdir())).convert("F"))[150:450, 150:450]
    tracing, mirrored = trace_array(image), trace_array(image[:, ::-1])
    catalog, places = tracing.catalog, np.c_[299 - mirrored.points["x"].value, mirrored.points["y"].value]
    distance, nearest = KDTree(places).query(np.c_[catalog["x"].value, catalog["y"].value])
    ours, theirs = catalog[distance < 1.5], mirrored.catalog[mirrored.points["label"][nearest[distance < 1.5]] - 1]
    change, precise = abs(theirs["length"] / ours["length"] - 1), ours["length_error"] < 0.1 * ours["length"]
    assert 0.5 < np.mean(change * ours["length"] < np.hypot(ours["length_error"], theirs["length_error"])) < 0.85
    assert np.mean(change[precise] > 0.25) < min(0.15, np.mean(change[~precise] > 0.25))
    assert 0.5 <= tracing.points["link_probability"].min() < 0.7


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(0.01, 0.99).filter(lambda link: min(abs(link - edge) for edge in (0.32, 0.5, 0.68)) > 0.03))
def test_the_consensus_keeps_a_link_that_mostly_holds(link):
    probability = np.ones(101)
    probability[70:72] = link
    fibrils = consensus(Curves.single(np.arange(101) + 0j, link_probability=probability), 50, 0)
    assert fibrils.lengths.tolist() == ([100] if link > 0.5 else [70, 29])
    assert fibrils.properties["length_scatter"][0] == (30 if 0.32 < link < 0.68 else 0)


def test_the_continuity_network_reads_a_strip_alike_from_either_end_and_in_a_mirror():
    network = read_model(None).network.continuity
    strip, filled = torch.randn(1, 60, CHANNELS, generator=torch.Generator().manual_seed(0)), torch.ones(1, 60)
    mirrored = torch.cat([strip[..., :SIDED_CHANNELS].flip(2), strip[..., SIDED_CHANNELS:]], dim=2)
    logits = network(strip, filled)
    assert logits.std() > 0.1
    assert torch.allclose(network(mirrored, filled), logits, atol=1e-4)
    assert torch.allclose(network(strip.flip(1), filled).flip(1), logits, atol=1e-4)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_network_describes_a_mirrored_or_reversed_view_alike(axis):
    network = read_model(None).network
    cells = torch.randn(1, 32, 24, CELL_ROWS, CELL_COLUMNS, generator=torch.Generator().manual_seed(0))
    outputs, flipped = network(cells.flatten(3)), network(cells.flip(1 + axis, 3 + axis).flatten(3)).flip(1 + axis)
    flipped[..., [ANGLE] if axis else [OFFSET, ANGLE]] *= -1
    assert outputs.std(dim=(0, 1, 2)).min() > 0.01
    assert torch.allclose(flipped, outputs, atol=1e-3)


def test_the_threads_of_a_dkist_image_are_enlarged_and_traced(real_data, trace_array):
    image = np.array(Image.open(real_data / "dkist/vbi_halpha.png").convert("F"))[100:300, 100:300]
    tracing = trace_array(image, 0.06)
    assert tracing.min_width < 0.1 * u.arcsec
    assert len(tracing) > 80


def test_the_filament_of_an_amateur_image_is_sure(real_data):
    catalog = sf.trace_fibrils(sf.read_map(real_data / "amateur/filament.png", scale=0.6 * u.arcsec / u.pix)).catalog
    longest = catalog[catalog["length"].argmax()]
    assert longest["length"] > 150 * u.arcsec
    assert longest["confidence"] > 0.9
