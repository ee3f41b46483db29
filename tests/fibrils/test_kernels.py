"""The array steps between the image and the curves."""

import astropy.units as u
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril._utils.angles import axial, axial_difference, doubled, undoubled
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.centrelines.linking import link_chains
from sunkit_fibril.fibrils.centrelines.skeleton import find_chains
from sunkit_fibril.fibrils.cleaning import find_padding, grow, mend_pixels
from sunkit_fibril.fibrils.curves.drawing import SHORTEST_FIBRIL, draw_curves
from sunkit_fibril.fibrils.curves.polynomials import fit_y_on_x
from sunkit_fibril.fibrils.normalise import box_contrast
from sunkit_fibril.fibrils.preprocess import prepare_map

seeds = st.integers(0, 2**32 - 1)
angles = st.floats(-1000, 1000)


@given(angles, angles)
def test_axial_arithmetic_stays_in_range(first, second):
    difference = axial_difference(first, second)
    assert 0 <= axial(first) < 180
    assert -90 < difference <= 90
    assert abs(axial_difference(undoubled(doubled(second + difference)), first)) < 1e-9


@given(seeds)
def test_any_probability_gives_connected_paths_that_share_no_pixel(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal((40, 48)), 1.5)
    probability = np.exp(-((field / field.std() / 0.4) ** 2)).astype("f4")
    paths = link_chains(find_chains(probability, 0.5), probability)
    steps = np.abs(np.diff(paths.xy, axis=0)).max(axis=1)
    assert (steps[np.diff(paths.owners) == 0] == 1).all()
    assert len(np.unique(paths.xy, axis=0)) == len(paths.xy) > 0


@given(st.floats(0, np.pi), st.floats(0, 1), st.floats(0, 1))
def test_a_drawn_line_is_thin_connected_and_close(angle, x, y):
    direction = np.array([np.cos(angle), np.sin(angle)])
    centre = np.array([20 + x, 20 + y])
    pixels, _ = draw_curves(
        Curves.single((centre + np.outer(np.arange(-15, 16), direction)) @ [1, 1j]), (42, 42), crossing=False
    )
    mask = np.zeros((42, 42), int)
    mask.flat[pixels] = 1
    neighbours = ndimage.convolve(mask, np.ones((3, 3), int))[mask > 0] - 1
    assert sorted(neighbours) == [1, 1] + [2] * (len(pixels) - 2)
    assert np.abs((np.argwhere(mask)[:, ::-1] - centre) @ [-direction[1], direction[0]]).max() < 0.71


def test_specks_are_not_drawn():
    for size in (SHORTEST_FIBRIL - 1, SHORTEST_FIBRIL):
        line = Curves.single(np.arange(size) + 2 + 2j)
        assert len(draw_curves(line, (12, 12), crossing=False)[0]) == (size if size == SHORTEST_FIBRIL else 0)


@pytest.mark.parametrize(("gap_contrast", "pieces"), [(1.0, 1), (-1.0, 2)])
def test_dashes_are_joined_only_across_a_dark_gap(gap_contrast, pieces):
    probability, contrast = np.zeros((11, 40), "f4"), np.ones((11, 40), "f4")
    probability[5, 3:18] = probability[5, 23:37] = 1
    contrast[:, 18:23] = gap_contrast
    assert len(link_chains(find_chains(probability, 0.5), contrast).sizes) == pieces


@given(seeds, st.sampled_from([2, 10]))
def test_the_published_fit_is_least_squares_of_the_highest_degree(seed, degree):
    x, y = np.arange(30.0), np.random.default_rng(seed).normal(size=30)
    expected = np.polynomial.Polynomial.fit(x, y, degree).deriv()(x)
    np.testing.assert_allclose(fit_y_on_x(x, y, np.array([0, 30]), degree), expected, atol=1e-6)


def test_gaps_and_spikes_are_mended_but_thin_lines_are_left():
    clean = np.add.outer(np.arange(9), np.arange(9) * 2).astype("f4")
    data, valid = clean.copy(), np.ones((9, 9), bool)
    data[2, 2], data[6, 5], valid[6, 5] = 1e6, np.nan, False
    mended, has_value = mend_pixels(data, valid)
    assert has_value.all()
    np.testing.assert_allclose(mended, clean)
    line = np.eye(9, dtype="f4")
    assert np.array_equal(mend_pixels(line, has_value)[0], line)


def test_padding_is_found_with_its_rim():
    y, x = np.indices((160, 160))
    corner, valid = x + 3 * y < 150, np.ones(x.shape, bool)
    textured = np.where(corner, 7, np.random.default_rng(0).random(x.shape)).astype("f4")
    assert np.array_equal(find_padding(textured, valid), grow(corner, 2))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [((0.1, 0.1), (300, 600)), ((1, 1), (300, 600)), ((0.03, 0.03), (90, 180)), ((0.2, 0.4), (600, 600))],
)
def test_only_fine_or_oblong_pixels_are_resampled_for_fibrilnet(sizes, expected):
    smap = sf.make_map(np.ones((300, 600)), scale=sizes * u.arcsec / u.pix)
    assert prepare_map(smap, polarity="dark", like_labels=True).working.valid.shape == expected


@given(seeds, st.integers(1, 50), st.integers(1, 50))
def test_the_background_is_the_mean_of_the_valid_pixels_in_a_box(seed, rows, columns):
    rng = np.random.default_rng(seed)
    data, valid = rng.random((rows, columns), "f4"), rng.random((rows, columns)) < 0.8
    total, count = (ndimage.uniform_filter(plane * 1.0, 31, mode="constant") for plane in (data * valid, valid))
    expected = np.where(valid, total / np.maximum(count, 1e-9) - data, 0)
    # So coarse a digitisation is the unit of the contrast.
    np.testing.assert_allclose(7 * box_contrast(data, valid, step=10), expected, atol=1e-5)
