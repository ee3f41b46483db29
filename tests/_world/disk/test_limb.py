import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril._world.disk.limb import find_limb
from sunkit_fibril._world.disk.whole_disk import find_sun


@pytest.fixture(scope="module")
def sun():
    """A disk whose centre is at 511 + 3.3, 511 - 7.6 and whose radius is 450."""
    return sf.data.simulate_disk(size=1024, shift=(3.3, -7.6)).data / 3200


@pytest.mark.parametrize("hindrance", ["prominences", "ring", "field stop", "cloud", "round cloud", "all"])
def test_the_limb_is_found_through_hindrances(sun, hindrance):
    centre, pixels = 514.3 + 503.4j, np.arange(1024) + 1j * np.arange(1024)[:, None]
    height = np.abs(pixels - centre) - 450
    sky, image = np.clip(height + 0.5, 0, 1), sun.copy()
    if hindrance in ("prominences", "all"):
        image += sky * 0.4 * (height < 25) * (np.sin(7 * np.angle(pixels - centre)) > 0.7)
    if hindrance in ("ring", "all"):
        image += ndimage.gaussian_filter(sky * 1.2 * np.exp(-np.abs(height) / 12), 0.7)
    if hindrance in ("field stop", "all"):
        image = (image + 0.3 * sky) * (np.abs(pixels - 512 - 512j) < 500)
    if hindrance in ("cloud", "all"):
        image *= np.clip((700 - pixels.real) / 40, 0, 1)
    if hindrance == "round cloud":
        image *= np.where(np.abs(pixels - 530 - 490j) < 200, 0.4, 1)
    limb = find_limb(image)
    assert abs(limb.centre - centre) < 0.5
    assert limb.radius == pytest.approx(450, rel=0.002)
    assert limb.flattening < 0.002


@settings(max_examples=8)
@given(st.floats(-12, 12), st.floats(-12, 12), st.floats(0, 0.08))
def test_any_shift_and_flattening_are_measured(x, y, flattening):
    limb = find_limb(sf.data.simulate_disk(size=256, shift=(x, y), flattening=flattening).data)
    assert abs(limb.centre - complex(127 + x, 127 + y)) < 0.5
    assert limb.radius == pytest.approx(112, abs=0.3)
    assert limb.flattening == pytest.approx(flattening, abs=0.003)


def test_images_without_a_disk_have_no_limb():
    noise = np.random.default_rng(0).normal(size=(300, 300))
    blank = [np.ones((300, 300)), np.full((300, 300), np.nan), np.ones((3, 3))]
    for image in (noise, ndimage.gaussian_filter(noise, 5), sf.data.simulate_fibrils().image.data, *blank):
        assert find_limb(image) is None


def test_a_round_field_and_a_sunspot_are_not_the_sun():
    field = 1 + ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(400, 400)), 3)
    distance = np.hypot(*(np.indices(field.shape) - 200))
    for image in (field * (distance < 180), np.where(distance < 120, 0.2, field)):
        assert find_limb(image) is not None
        assert find_sun(image) is None


def test_real_limbs(real_data):
    field = np.array(Image.open(min((real_data / "gst/test/image").iterdir())).convert("L"))
    assert find_sun(field * (np.hypot(*(np.indices(field.shape) - 360)) < 320)) is None
    picture = np.array(Image.open(real_data / "gong_clear/20110211084114Th.jpeg"))[::-1]
    limb = find_sun(picture)
    assert abs(limb.centre - (1023 + 1023j)) < 2
    assert limb.radius == pytest.approx(900, rel=0.003)


def grey(path):
    return np.array(Image.open(path).convert("F"))[::-1]


def test_a_round_bright_patch_among_structure_has_no_sky_outside_it():
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(400, 400)), 5)
    patch = np.hypot(*(np.indices(field.shape) - 200)) < 90
    assert find_sun(np.where(patch, 3, field / field.std())) is None
    assert find_sun(np.where(patch, 3, 0.01 * field / field.std())).radius == pytest.approx(90, abs=0.5)


@pytest.mark.parametrize("pattern", ["gst/train/image/*_2044*", "gst/test/image/har000*", "nvst/*072620*", "amateur/*"])
def test_a_real_close_up_is_no_disk(real_data, pattern):
    field = grey(min(real_data.glob(pattern)))
    distance = np.hypot(*(np.indices(field.shape) - min(field.shape) / 2)) / min(field.shape)
    for image in (field, field[100:500, 100:500], field * (distance < 0.45)):
        assert find_sun(image) is None


def test_a_ghost_on_the_disk_is_not_its_limb(real_data):
    assert find_sun(grey(next((real_data / "huairou").iterdir()))).radius == pytest.approx(215, abs=1.5)
