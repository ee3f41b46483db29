import astropy.units as u
import numpy as np
import pytest

from sunkit_fibril.data import gst_image, gst_label
from sunkit_fibril.fibrils.metrics import thicken, unthicken


@pytest.mark.parametrize("offset", [-0.06 * u.nm, 0.4 * u.AA])
def test_wing_images(real_data, offset):
    image = gst_image(offset)
    assert u.allclose(image.wavelength, 6562.8 * u.AA + offset, rtol=1e-8)
    assert image.date.isot == "2017-07-13T20:15:58.000"
    assert not np.array_equal(image.data, gst_image().data)


def test_label_is_thickened_lines_on_dark_ridges(real_data):
    image, label = gst_image().data.astype(float), gst_label()
    lines = unthicken(label)
    assert np.array_equal(thicken(lines).data > 0, label.data > 0)
    on_lines = image[lines.data > 0].mean()
    assert all(on_lines < np.roll(image, step, axis)[lines.data > 0].mean() for step in (-1, 1) for axis in (0, 1))


def test_unknown_offset():
    with pytest.raises(ValueError, match=r"offset is 0\.5"):
        gst_image(0.5 * u.AA)
