import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import sunkit_fibril as sf


@pytest.fixture(scope="module")
def cube():
    cube = sf.data.simulate_scan(shape=(12, 16)).cube
    cube.data[:, 0, 0] = np.nan
    return cube


def test_maps(cube):
    figure = sf.fit_line(cube).plot(figure=Figure())
    assert [axes.get_title() for axes in figure.axes] == ["Line depth", "Line width", "Doppler velocity"]
    assert sum(figure.axes[2].images[0].get_clim()) == 0
    assert sf.measure_line(cube).plot(figure=Figure()).axes[-1].get_title() == "Bisector velocity at 0.5"


def test_spectrum_is_that_of_the_pixel_chosen(cube):
    fit = sf.fit_line(cube)
    figure = fit.plot_spectrum(fit.depth.pixel_to_world(10.4 * u.pix, 2.6 * u.pix))
    plt.close(figure)
    observed, model = figure.axes[0].lines[:2]
    np.testing.assert_array_equal(observed.get_ydata(), cube.data[:, 3, 10])
    np.testing.assert_allclose(np.interp(observed.get_xdata(), *model.get_data()), cube.data[:, 3, 10], atol=35)
    axes = Figure().add_subplot()
    fit.plot_spectrum(fit.depth.bottom_left_coord, axes=axes)
    assert "No fit: masked" in axes.get_title()
    with pytest.raises(ValueError, match="outside the field"):
        fit.plot_spectrum(fit.depth.pixel_to_world(16 * u.pix, 0 * u.pix))
