import astropy.units as u
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import ndimage, special

import sunkit_fibril as sf
from sunkit_fibril.analysis import fit_tip, time_distance, track_fibrils
from sunkit_fibril.visualization.tracks import plot_time_distance

SECONDS = np.arange(24) * 10.0
TIMES = SECONDS * u.s


def jet(speed=18.0, depth=0.3, seed=0, tips=None):
    """A fibril whose tip leaves at ``speed`` km/s, and slows by 160 m/s^2, under passing cloud."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((48, 120))
    ground = 1 + 0.5 * ndimage.gaussian_filter(rng.normal(size=x.shape), 5)
    tips = 55 + np.maximum(speed * SECONDS - 0.08 * SECONDS**2, 0) / 72.53 if tips is None else tips
    dips = [
        np.exp(-0.5 * ((y - 24) / 2) ** 2) * special.ndtr((tip - x) / 2) * special.ndtr((x - 15) / 2) for tip in tips
    ]
    images = [ground * (1 - depth * dip) + rng.normal(0, 0.005, x.shape) for dip in dips]
    return [sf.make_map(image * rng.uniform(0.6, 1), scale=0.1 * u.arcsec / u.pix) for image in images]


def on_a_path(maps, ends=(10, 110), **options):
    return time_distance(maps[0].pixel_to_world(ends * u.pix, [24, 24] * u.pix), maps, times=TIMES, **options)


def test_the_tip_of_a_track():
    maps = jet()
    tracks = track_fibrils(maps, times=TIMES, method="threshold")
    longest = tracks.catalog["track"][(tracks.catalog["length"] * tracks.catalog["sightings"]).argmax()]
    cut = time_distance(tracks, maps, longest, direction="along")
    tip = fit_tip(cut)
    assert u.allclose(tip.deceleration, 160 * u.m / u.s**2, rtol=0.1)
    assert u.allclose(tip.top_speed, 18 * u.km / u.s, rtol=0.15)
    assert len(plot_time_distance(cut, tip=tip, axes=Figure().add_subplot()).axes[0].lines) == 2
    assert u.allclose(fit_tip(cut[2:, 10:]).deceleration, tip.deceleration, rtol=0.1)
    cut.meta["ends"][:, 1:] = cut.meta["ends"][0, 1] + [0, 1]
    assert np.isnan(fit_tip(cut).deceleration), "The edge is then another fibril's."
    with pytest.raises(ValueError, match="direction='along'"):
        fit_tip(time_distance(tracks, maps, longest))


def test_a_bright_fibril_that_points_the_other_way():
    tip = fit_tip(on_a_path(jet(depth=-0.3), (110, 10)))
    assert u.allclose(tip.deceleration, 160 * u.m / u.s**2, rtol=0.1)
    assert 0 < tip.deceleration_error < tip.deceleration / 10


@pytest.mark.parametrize("options", [{"speed": 0}, {"depth": 0}], ids=["a still fibril", "no fibril"])
def test_no_parabola_where_nothing_moves(options):
    tip = fit_tip(on_a_path(jet(**options)))
    assert np.isnan(tip.deceleration)
    assert len(tip.points) == 0


def test_an_end_that_wanders_at_random_is_no_tip():
    rng, cut, found = np.random.default_rng(0), on_a_path(jet(depth=0)), 0
    for tips in 100 + rng.normal(0, 4, (12, len(SECONDS), 1)).cumsum(axis=1):
        cut.data[:] = special.ndtr((np.arange(cut.data.shape[1]) - tips) / 4) + rng.normal(0, 0.01, cut.data.shape)
        found += len(fit_tip(cut).points)
    assert found == 0


def test_the_border_of_the_image_is_no_tip():
    cut = on_a_path(jet(depth=0))
    cut.data[np.arange(cut.data.shape[1]) > 120 + (18 * SECONDS - 0.08 * SECONDS**2)[:, None] / 36] = np.nan
    assert np.isnan(fit_tip(cut).deceleration)


def test_cloud_leaves_no_stripes_and_velocities_are_left_alone():
    maps = jet(depth=0)
    assert on_a_path(maps).data.mean(axis=1).std() < 0.003
    assert on_a_path(maps, normalise=False).data.mean(axis=1).std() > 0.05
    for factor, offset in [(u.km / u.s, 0), (1, 1)]:
        others = [sf.make_map((each.data - offset * each.data.mean()) * factor, scale=each.scale[0]) for each in maps]
        assert not on_a_path(others).meta["normalised"]
    with pytest.raises(ValueError, match="needs intensities"):
        on_a_path(others, normalise=True)
