import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import sunkit_fibril as sf
from sunkit_fibril.visualization._axes import show_map
from sunkit_fibril.visualization.lines import plot_line_maps
from sunkit_fibril.visualization.tracing import plot_fibrils


@pytest.fixture(scope="module")
def tracing():
    return sf.trace_fibrils(sf.data.simulate_fibrils(shape=(96, 96)).image, method="threshold")


def test_a_carrington_background_has_its_own_labels(tracing):
    image = tracing.image
    header = sunpy.map.make_heliographic_header(image.date, image.observer_coordinate, (18, 36), frame="carrington")
    background = sunpy.map.Map(np.ones((18, 36)), header)
    axes = Figure().add_subplot(projection=background)
    plot_fibrils(tracing, background=background, axes=axes)
    assert [each.get_axislabel() for each in axes.coords] == ["Carrington Longitude", "Latitude"]


def test_text_is_never_read_as_latex(tracing):
    figure = FigureCanvasAgg(Figure()).figure
    axes, image = figure.add_subplot(projection=tracing.image), tracing.image * 1
    image.meta["detector"] = r"$\bad$ {x}"
    image.plot(axes=axes)
    plot_fibrils(tracing, tracing.catalog["length"], label=r"$\bad$", axes=axes)
    figure.canvas.draw()
    assert axes.child_axes[0].get_ylabel() == r"$\bad$ [″]"


@pytest.mark.parametrize(("shape", "label"), [((400, 8), "Solar X, stretched 9.7 times"), ((60, 40), "Solar X")])
def test_a_narrow_raster_fills_its_panel_and_says_so(shape, label):
    raster = sf.make_map(np.ones(shape), scale=[0.35, 0.17] * u.arcsec / u.pix)
    figure = plot_line_maps([raster], Figure())
    axes = figure.axes[0]
    assert min(axes.get_position().size * figure.get_size_inches()) > 1.4
    assert axes.coords[0].get_axislabel() == label


@pytest.mark.parametrize("scale", [[[0.2, -0.3], [0.3, 0.2]], [[-0.3, 0], [0, 0.5]]], ids=["turned", "mirrored"])
def test_a_map_on_another_grid_is_drawn_in_its_place(scale):
    scene = sf.data.simulate_fibrils(shape=(96, 96), count=0)
    other = scene.observe(scale=scale * u.arcsec / u.pix).magnetic_field()[2]
    other.data[:] = 0
    other.data[5, 9] = 1
    figure = FigureCanvasAgg(Figure()).figure
    axes = figure.add_subplot(projection=scene.image)
    show_map(other, axes, bar=False, cmap=ListedColormap(["white", "red"]), vmin=0, vmax=1)
    figure.canvas.draw()
    rows, columns = np.nonzero((np.asarray(figure.canvas.buffer_rgba())[::-1] == (255, 0, 0, 255)).all(axis=-1))
    drawn = axes.transData.inverted().transform((columns.mean() + 0.5, rows.mean() + 0.5))
    np.testing.assert_allclose(drawn, scene.image.wcs.world_to_pixel(other.wcs.pixel_to_world(9, 5)), atol=0.5)


def test_the_stretched_axis_is_named_if_the_slit_lies_along_the_rows():
    raster = sf.make_map(np.ones((8, 400)), scale=[0.35, 0.17] * u.arcsec / u.pix)
    raster.meta.update({"pc1_1": 0, "pc1_2": 1, "pc2_1": 1, "pc2_2": 0})
    x, y = plot_line_maps([raster], Figure()).axes[0].coords
    assert (x.get_axislabel(), y.get_axislabel()) == ("Solar X, stretched 9.7 times", "Solar Y")
