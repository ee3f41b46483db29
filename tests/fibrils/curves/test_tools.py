"""The tools that every user of curves shares."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage

from sunkit_fibril._utils.curves import Curves, starts_of
from sunkit_fibril.fibrils.curves.joining import join_ends
from sunkit_fibril.fibrils.curves.resampling import resample
from sunkit_fibril.fibrils.curves.sampling import sample_across

seeds = st.integers(0, 2**32 - 1)


def random_curves(rng):
    sizes = rng.integers(2, 12, rng.integers(1, 7))
    points = np.cumsum(np.exp(1j * rng.uniform(-1, 1, sizes.sum())) * rng.uniform(0.2, 2, sizes.sum()))
    fields = {"copy": np.column_stack([points.real, points.imag]), "link_probability": rng.random(len(points))}
    return Curves(points, starts_of(sizes), fields, {"label": np.arange(len(sizes))})


@given(seeds, st.floats(0.1, 5))
def test_resampling_keeps_ends_fields_and_the_weakest_link(seed, step):
    curves = random_curves(np.random.default_rng(seed))
    even = resample(curves, step=step)
    assert_allclose(even.points[even.tips], curves.points[curves.tips], atol=1e-9)
    assert_allclose(even["copy"], even.xy, atol=1e-9)
    assert np.abs(np.diff(even.points))[np.diff(even.owners) == 0].max() <= 1.5 * step + 1e-9
    assert_allclose(*([one["link_probability"].min() for one in each] for each in (even, curves)))


@given(seeds)
def test_joining_every_end_to_every_other_gives_one_open_curve(seed):
    curves = random_curves(rng := np.random.default_rng(seed))
    links = np.transpose(np.triu_indices(2 * len(curves), 1))
    (joined,) = join_ends(curves, links, rng.random(len(links)), bridge_sizes=np.full(len(links), 2))
    assert len(joined.points) == len(curves.points) + 2 * (len(curves) - 1)
    assert np.isin(curves.points, joined.points).all()
    assert_allclose(joined["copy"], joined.xy, atol=1e-9)
    assert joined.properties["label"] == [0]


@given(seeds)
def test_sampling_is_bilinear(seed):
    rng = np.random.default_rng(seed)
    image, (points, steps) = rng.random((7, 9)), rng.normal(3, 3, (2, 5, 2)) @ [1, 1j]
    places = points[:, None] + steps[:, None] * [-1, 0, 0.5]
    for extend, mode in ((True, "nearest"), (False, "constant")):
        expected = ndimage.map_coordinates(image, [places.imag, places.real], order=1, mode=mode, cval=np.nan)
        assert_allclose(sample_across(image, points, steps, [-1, 0, 0.5], extend=extend), expected)
