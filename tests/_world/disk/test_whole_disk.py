import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from PIL import Image
from scipy import ndimage
from sunpy.coordinates import sun

import sunkit_fibril as sf
from sunkit_fibril.cli import main

DATE = "2020-01-04 12:00"


@pytest.fixture(scope="module")
def pixels():
    """A disk of radius 225 about x = 265, y = 248."""
    return (sf.data.simulate_disk(size=512, shift=(10, -7)).data / 16).astype(np.uint8)


def check_pointing(smap, centre=(265, 248), radius=225):
    assert np.hypot(*np.subtract(smap.wcs.world_to_pixel_values(0, 0), centre)) < 0.5
    assert u.isclose(smap.rsun_obs / smap.scale[0], radius * u.pix, rtol=0.002)


@pytest.mark.parametrize("sky", ["dark", "transparent"])
def test_a_picture_of_the_disk_needs_only_a_date(pixels, sky, tmp_path):
    picture = Image.fromarray(pixels[::-1])
    if sky == "transparent":
        picture.putalpha(Image.fromarray((pixels[::-1] > 50).astype(np.uint8) * 255))
    picture.save(path := tmp_path / "disk.png")
    with pytest.warns(sf.SunkitFibrilWarning, match="the limb gave its centre and its scale of 4.3"):
        smap = sf.read_map(path, date=DATE)
    check_pointing(smap)
    assert u.isclose(smap.rsun_obs, sun.angular_radius(DATE), rtol=1e-4)
    assert "surface_length" in sf.trace_fibrils(smap, method="threshold").catalog.colnames
    with pytest.raises(ValueError, match=r"whole Sun.*date="):
        sf.read_map(path)


def test_a_fits_file_keeps_its_date_and_rotation_and_a_stated_scale(pixels, tmp_path):
    fits.writeto(path := tmp_path / "disk.fits", pixels, fits.Header({"DATE-OBS": "2020-01-04T12:00", "CROTA2": 20}))
    with pytest.warns(sf.SunkitFibrilWarning, match="limb"):
        measured, stated = sf.read_map(path), sf.read_map(path, scale=4.3 * u.arcsec / u.pix)
    for smap in (measured, stated):
        check_pointing(smap)
        assert smap.rotation_matrix[1, 0] == pytest.approx(np.sin(np.radians(20)))
    assert stated.scale[0].value == pytest.approx(4.3)
    with pytest.warns(sf.SunkitFibrilWarning, match="not 6, so it gets no pointing"):
        assert "POINTING" not in sf.read_map(path, scale=6 * u.arcsec / u.pix).meta


def test_a_date_does_not_make_any_picture_a_disk(tmp_path):
    Image.fromarray((100 * sf.data.simulate_fibrils().image.data).astype(np.uint8)).save(tmp_path / "field.png")
    with pytest.raises(ValueError, match=r"no usable plate scale.*No limb of the whole Sun was found"):
        sf.read_map(tmp_path / "field.png", date=DATE)


def test_the_command_asks_for_the_date(pixels, tmp_path, capsys):
    Image.fromarray(pixels).save(path := tmp_path / "disk.png")
    command = ["trace", str(path), "-o", str(tmp_path), "--method", "threshold"]
    assert main(command) == 1
    assert "--date" in capsys.readouterr().err
    with pytest.warns(sf.SunkitFibrilWarning, match="limb"):
        assert len(sf.trace_files(path, tmp_path, date=DATE, method="threshold").results) == 1


def test_real_disks_as_they_are(real_data):
    with pytest.warns(sf.SunkitFibrilWarning, match="limb"):
        gong = sf.read_map(real_data / "gong/20110306082634Lh.jpeg", date="2011-03-06 08:26")
    assert gong.scale[0].value == pytest.approx(966.7 / 900, rel=0.005)
    assert sf.check_disk(gong).usable
    assert sf.check_disk(sf.read_map(real_data / "bbso/bbso_20020430.fits")).usable


@pytest.mark.parametrize(("step", "expected"), [(1, 4.335), (4.3, 4.3), (0.1, None)])
def test_the_limb_never_overrules_a_scale_that_lacks_its_unit(pixels, tmp_path, step, expected):
    header = fits.Header({"DATE-OBS": "2020-01-04T12:00", "CDELT1": step, "CDELT2": step})
    fits.writeto(path := tmp_path / "disk.fits", pixels, header)
    if expected is None:
        with pytest.raises(ValueError, match=r"limb gives 4\.3.*header gives 0\.1"):
            sf.read_map(path)
        return
    with pytest.warns(sf.SunkitFibrilWarning, match="limb"):
        assert sf.read_map(path).scale[0].value == pytest.approx(expected, rel=0.002)


def test_a_limb_that_is_not_round_gives_no_scale(tmp_path):
    fits.writeto(path := tmp_path / "disk.fits", sf.data.simulate_disk(size=256, flattening=0.04).data)
    with pytest.raises(ValueError, match=r"limb is not round: the diameters differ by 4\.0%"):
        sf.read_map(path, date=DATE)


@pytest.mark.parametrize("name", ["20130821120334Ch", "20130126110034Ch"])
def test_a_field_stop_is_not_the_limb_of_a_distorted_sun(real_data, name):
    path = real_data / f"gong_spoiled/{name}.jpeg"
    with pytest.raises(ValueError, match="No limb"):
        sf.read_map(path, date=DATE)
    with pytest.raises(ValueError, match="spoiled full disk: no round limb"):
        sf.trace_fibrils(sf.read_map(path, scale=1.055 * u.arcsec / u.pix), method="threshold")


@pytest.mark.parametrize(("loss", "power", "contrast"), [(0.3, 2, 1), (0.6, 2, 1), (0.5, 4, 0.3)])
def test_a_vignetted_round_field_is_not_the_sun(loss, power, contrast, tmp_path):
    field = 1 + contrast * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 300)), 3)
    radius = np.hypot(*(np.indices(field.shape) - 150)) / 135
    fits.writeto(path := tmp_path / "field.fits", field * (1 - loss * radius**power) * (radius < 1))
    with pytest.raises(ValueError, match="No limb of the whole Sun"):
        sf.read_map(path, date=DATE)


def test_a_small_picture_gives_the_right_scale_or_none(real_data, tmp_path):
    for source in sorted((real_data / "gong_clear").iterdir())[2:15:4]:
        with Image.open(source) as picture:
            picture.reduce(8).save(small := tmp_path / "small.png")
            picture.reduce(12).save(tiny := tmp_path / "tiny.png")
        with pytest.warns(sf.SunkitFibrilWarning, match="limb"):
            smap = sf.read_map(small, date=DATE)
        assert u.isclose(smap.rsun_obs / smap.scale[0], 900 / 8 * u.pix, rtol=0.007)
        with pytest.raises(ValueError, match=r"radius of only 7\d pixels"):
            sf.read_map(tiny, date=DATE)
