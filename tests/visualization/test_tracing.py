from dataclasses import replace

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import sunkit_fibril as sf
from sunkit_fibril._utils.colours import ORIENTATION
from sunkit_fibril.visualization import tracing as plots

PIXEL = u.arcsec / u.pix


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def scene():
    return sf.data.simulate_fibrils(shape=(96, 128), layout="separate", texture=0, noise=0.003)


@pytest.fixture(scope="module")
def tracing(scene):
    return sf.trace_fibrils(scene.image, method="threshold")


def drawn(axes):
    """The colours inside a panel."""
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    left, bottom, right, top = axes.bbox.padded(-3).extents.astype(int)
    return np.asarray(canvas.buffer_rgba())[::-1][bottom:top, left:right, :3].astype(int)


@pytest.mark.parametrize("uncertainties", [False, True])
def test_the_bare_image_is_beside_the_fibrils_without_pyplot(tracing, uncertainties):
    figure = Figure()
    assert plots.plot_tracing(tracing, uncertainties=uncertainties, figure=figure) is figure
    titles = [axes.get_title().split()[-1] for axes in figure.axes]
    assert titles == ["Image", "fibrils", *["uncertainty"] * 2 * uncertainties]
    assert not plt.get_fignums()
    assert [np.any(red > green + 100) for red, green, _ in (drawn(axes).T for axes in figure.axes[:2])] == [False, True]


def test_each_doubtful_join_gets_one_ring(tracing):
    points, links = tracing.points.copy(), np.ones(len(tracing.points))
    links[3:6], links[9], links[12] = [0.7, 0.6, 0.7], 0.9, 0.5
    points["link_probability"] = links * u.one
    panel = plots.plot_tracing(replace(tracing, points=points)).axes[1]
    assert [text.get_text().split() for text in panel.get_legend().get_texts()] == [["Doubtful", "join"]]
    assert panel.lines[1].get_xdata() == pytest.approx(points["x"].value[[4, 12]])


def test_no_fibrils():
    empty = sf.trace_fibrils(sf.make_map(np.ones((64, 64)), scale=0.1 * PIXEL), method="threshold")
    assert plots.plot_tracing(empty).axes[1].get_title() == "0 fibrils"
    assert not plots.plot_fibrils(empty, empty.catalog["length"]).axes[0].collections[0].get_segments()


def test_lines_have_the_colour_of_their_angle(tracing):
    points = tracing.points
    (lines,) = plots.plot_orientation(tracing).axes[0].collections
    angles = points["orientation"][:-1][np.diff(points["label"]) == 0]
    assert lines.get_colors() == pytest.approx(ORIENTATION(angles.value / 180), abs=0.05)


def test_lines_land_on_another_grid(scene, tracing):
    other = scene.observe(scale=[[0, 0.2], [0.1, 0]] * PIXEL).image
    (line,) = plots.plot_fibrils(tracing, background=other).axes[0].lines
    x, y = line.get_xydata()[0]
    assert other.pixel_to_world(x * u.pix, y * u.pix).separation(tracing.curve(1)[0]) < 1e-3 * u.arcsec


def test_one_pixel_lines_show_on_a_large_image(tracing):
    data = np.zeros((2048, 2048), np.float32)
    data[:, 100:2000:97] = 0.25
    large = sf.make_map(data, scale=1 * PIXEL)
    row = drawn(plots.plot_uncertainty(replace(tracing, aleatoric=large), "aleatoric").axes[0])[50, :, 1]
    assert np.count_nonzero(np.diff(row) > 200) == 20


def test_angle_comparison(scene):
    turned = sf.make_map((scene.orientation.quantity + 11 * u.deg) % (180 * u.deg), scale=0.1 * PIXEL)
    differences, histogram = plots.plot_angle_comparison(scene.orientation, turned, names=("A", "B")).axes
    assert differences.get_title() == "Median difference 11.0 deg"
    rows, columns = np.nonzero(histogram.images[0].get_array())
    assert set((rows - columns) % 90) <= {5, 6}
    assert histogram.get_xlabel() == "A [deg]"


def test_bad_arguments(tracing):
    with pytest.raises(TypeError, match="projection="):
        plots.plot_fibrils(tracing, axes=plt.subplots()[1])
    with pytest.raises(ValueError, match="one for each"):
        plots.plot_fibrils(tracing, np.ones(1000))
    with pytest.raises(ValueError, match="kind is"):
        plots.plot_uncertainty(tracing, "total")
