"""A defect costs only its own pixels, and a clean image is not touched."""

import astropy.units as u
import dask.array
import numpy as np
import pytest
import sunpy.map
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril._world.image import unpack_map
from sunkit_fibril.fibrils.cleaning import find_padding, mend_pixels
from sunkit_fibril.fibrils.pyramid import local_contrast
from sunkit_fibril.fibrils.working_image import make_working_image
from sunkit_fibril.visualization._thin import grey_limits

SCALE = 0.1 * u.arcsec / u.pix
Y, X = np.indices((288, 288))
RNG = np.random.default_rng(0)
CLEAN = np.rint(1000 + 1500 * ndimage.gaussian_filter(RNG.normal(size=X.shape), 2.5) + RNG.normal(0, 3, X.shape))
HITS = ndimage.binary_dilation((Y % 24 == 0) & (X % 19 == 0), np.ones((2, 2)), origin=-1)
RIBBON = np.exp(-0.5 * ((Y - 60 - 15 * np.sin(X / 30)) / 4) ** 2)


def prepare(image, **options):
    image = np.asarray(image, np.float32)
    return make_working_image(image, np.isfinite(image), **options)


def change(working, reference, where=True):
    """Return the larger rms change in what the two networks see, as a share of the rms."""
    where = where & working.valid & reference.valid
    views = [(each.contrast, local_contrast(each.intensity, each.valid, each.step)) for each in (working, reference)]
    return max(np.std((new - old)[where]) / np.std(old[where]) for new, old in zip(*views, strict=True))


@pytest.mark.parametrize(
    ("where", "value"),
    [
        (HITS, 65535),
        (HITS, RNG.uniform(5e3, 6e4, X.shape)),
        (X < 8, -32768),
        (X < 1, -1e30),
        (Y > 280, np.finfo("f4").min),
        (X == Y, -9999),
        (RNG.random(X.shape) < 0.02, RNG.uniform(1e20, 1e30, X.shape)),
        (X == 100, 0),
        (X == 100, 1000),
        ((abs(Y - 100) < 2) & (X > 150), 500),
        (X == 100, 0.8 * CLEAN),
        (X // 2 == 50, RNG.normal(50, 3, X.shape)),
    ],
)
@pytest.mark.parametrize("bright", [False, True])
def test_a_defect_is_as_good_as_masked(where, value, bright):
    spoiled, masked = (prepare(np.where(where, each, CLEAN), bright=bright) for each in (value, np.nan))
    assert_array_equal(spoiled.valid, masked.valid)
    assert not spoiled.trusted[where].any()
    assert change(spoiled, masked) < 0.01


def test_fill_over_most_of_the_frame():
    spoiled = prepare(np.where(X < 200, -1e30, CLEAN))
    assert_array_equal(spoiled.valid, X >= 202)
    assert change(spoiled, prepare(np.where(X < 202, np.nan, CLEAN))) < 0.01


@pytest.mark.parametrize(
    "image",
    [np.where(RIBBON > 0.3, 65535, CLEAN), np.minimum(CLEAN + 2e5 * RIBBON, 65535), CLEAN + 2e4 * RIBBON],
    ids=["sharp", "saturated", "unsaturated"],
)
def test_a_flare_ribbon_has_only_a_local_effect(image):
    spoiled, clean = prepare(image), prepare(CLEAN)
    assert spoiled.valid[Y > 100].all()
    assert change(spoiled, clean, Y > 180) < 0.15


@pytest.mark.parametrize(
    "gain",
    [1 + 0.1 * RNG.normal(size=(288, 1)), 1 - 0.1 * (Y % 2), 1 - 0.1 * (Y % 40 < 6), 1 + 0.1 * np.sin(Y / 1.5)],
    ids=["random", "alternate", "bands", "smooth"],
)
@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_stripes_are_levelled(gain, turn):
    assert change(prepare(turn(CLEAN * gain)), prepare(turn(CLEAN))) < 0.25


@given(
    angle=st.sampled_from([0, 1, 2.5, 45, 90]),
    width=st.sampled_from([0.8, 1.5, 4]),
    spacing=st.sampled_from([12, 30, 1000]),
    noise=st.sampled_from([0, 1e-4, 0.02]),
    offset=st.sampled_from([0, 1]),
)
def test_straight_fibrils_are_no_defects(angle, width, spacing, noise, offset):
    across = np.round((Y - 140) * np.cos(np.radians(angle)) - (X - 140) * np.sin(np.radians(angle)), 9)
    image = offset - 0.3 * np.exp(-0.5 * (((across + spacing / 2) % spacing - spacing / 2) / width) ** 2)
    image = (image + np.random.default_rng(0).normal(0, noise, X.shape)).astype(np.float32)
    working = prepare(image)
    inner = np.s_[1:-1, 1:-1]
    assert working.trusted[inner][image[inner] < offset - 0.1].all()
    kept = working.trusted
    assert_allclose(np.corrcoef(working.intensity[kept], image[kept])[0, 1], 1, atol=1e-6)


@pytest.mark.parametrize("method", ["network", "fibrilnet"])
def test_defects_are_not_traced(method):
    scene = sf.data.simulate_fibrils(shape=(160, 160), layout="separate", count=3)
    image = scene.image.data * (1 + 0.1 * np.random.default_rng(0).normal(size=(160, 1)))
    image[:, 70], image[:, :3] = 0, -32768
    assert len(sf.trace_fibrils(sf.make_map(image, scale=SCALE), method=method, samples=2).catalog) == 3


@given(seed=st.integers(0, 99), rows=st.sampled_from([2, 3, 4]), depth=st.sampled_from([0.05, 0.3]))
def test_bars_along_part_of_a_row_are_never_levelled(seed, rows, depth):
    rng = np.random.default_rng(seed)
    lengths = rng.uniform(0.5, 0.9, 29) * 288
    starts = rng.uniform(0, 288 - lengths)
    bars = (Y % 10 >= 4) & (4 + rows > Y % 10) & (starts[Y // 10] < X) & ((starts + lengths)[Y // 10] > X)
    image = 1 - depth * bars + rng.normal(0, 0.01, X.shape)
    assert prepare(image).cleaning["levelled"] == prepare(image.T).cleaning["levelled"] == 0


def test_fill_does_not_set_the_grey_scale():
    assert_allclose(grey_limits(np.where(X < 8, -32768, CLEAN)), grey_limits(CLEAN[:, 8:]))


def test_a_dask_array_keeps_its_mask(cards):
    lazy = dask.array.ma.masked_array(dask.array.from_array(CLEAN, 100), HITS)
    assert_array_equal(unpack_map(sunpy.map.Map(lazy, cards)).valid, ~HITS)
    assert_array_equal(np.isnan(sf.make_map(lazy, scale=SCALE).data), HITS)


def test_the_real_test_image_has_no_defects(real_data):
    image = sf.read_map(real_data / "gst/test/image/har000_20170713_201558.png", scale=SCALE).data
    working = prepare(image)
    image, valid = image.astype(np.float32), np.ones(image.shape, bool)
    mended = mend_pixels(image, valid)[0]
    assert_array_equal(working.valid, ~find_padding(mended, valid))
    assert_array_equal(working.trusted, working.valid & (mended == image))
    assert_allclose(np.corrcoef(working.intensity[working.trusted], image[working.trusted])[0, 1], 1, atol=1e-9)
