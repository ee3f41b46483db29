import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
import pytest

import sunkit_fibril as sf
from sunkit_fibril import analysis
from sunkit_fibril._utils.colours import SHEAR
from sunkit_fibril.visualization import analysis as plots
from sunkit_fibril.visualization.tracks import plot_lifetimes, plot_time_distance

PIXEL = u.arcsec / u.pix


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def uniform(value, **options):
    return sf.make_map(np.ones((30, 30)) * value, scale=0.1 * PIXEL, **options)


def test_arrows_turn_with_the_grid():
    field = (uniform(gauss * u.G, rotation=90 * u.deg) for gauss in (100, 0, 50))
    (arrows,) = plots.plot_field(*field).axes[0].collections
    # Columns run north and rows east, so west is down the page.
    assert np.allclose(arrows.U, 0, atol=1e-6)
    assert np.all(arrows.V < 0)


def test_sparse_and_dense_shear():
    data = np.full((30, 30), np.nan)
    data[7] = -41
    (dots,) = plots.plot_shear(uniform(data * u.deg)).axes[0].collections
    assert set(dots.get_offsets()[:, 1]) == {7}
    assert dots.get_facecolor()[0] == pytest.approx(SHEAR(49 / 180), abs=0.02)
    assert plots.plot_shear(uniform(-41 * u.deg)).axes[0].images[0].get_clim() == (-90, 90)


def test_petals_have_the_area_of_their_share():
    axes = plots.plot_rose([179, 1, 2, 60] * u.deg).axes[0]
    areas = np.array([petal.get_height() ** 2 for petal in axes.patches])
    assert areas[[0, 6, 18, 24]] == pytest.approx([75, 25, 75, 25])
    assert areas.sum() == pytest.approx(200)


def test_lifetimes_and_gaps_in_time():
    maps = sf.data.simulate_sequence(frames=6, shape=(96, 96), layout="separate").maps
    maps = [maps[index] for index in (0, 1, 2, 4)]
    tracks = analysis.track_fibrils(maps, method="threshold")
    (curve,) = plot_lifetimes(tracks).axes[0].lines
    assert (curve.get_ydata()[0], curve.get_label()) == (1, "No median can be measured")
    (mesh,) = plot_time_distance(analysis.time_distance(tracks, maps, 1)).axes[0].collections
    blank = mesh.get_array().mask.all(axis=0)
    assert np.diff(mesh.get_coordinates()[0, :, 0])[blank].tolist() == pytest.approx([0, 0, 20], abs=1e-6)
