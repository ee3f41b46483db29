import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.io import fits
from PIL import Image
from scipy import ndimage

import sunkit_fibril as sf

Y, X = np.indices((512, 512)) - 255
DISTANCE = np.hypot(X, Y) / 225


@pytest.fixture(scope="module")
def sun():
    return sf.data.simulate_disk(size=512)


def check(sun, data, **options):
    return sf.check_disk(sunpy.map.Map(data, sun.meta, **options))


@pytest.mark.parametrize(
    ("fault", "reason", "traceable"),
    [
        ({"shift": (0, 3)}, "13 arcsec from where the header puts it", False),
        ({"shift": (120, 0)}, "504 arcsec from where", False),
        ({"flattening": 0.03}, "not round: its diameters differ by 3.0%", False),
        ({"cloud": 0.2}, "of the disk is obscured", True),
        ({"blur": 7}, "blurred", True),
        ({"smear": 15}, "smeared", False),
    ],
)
def test_each_fault_is_named(fault, reason, traceable):
    quality = sf.check_disk(sf.data.simulate_disk(size=512, **fault))
    assert reason in "; ".join(quality.reasons)
    assert (quality.usable, quality.traceable) == (False, traceable)


def test_a_wrong_scale_noise_and_no_sun(sun):
    wrong = sunpy.map.Map(sun.data, sun.meta | {"cdelt1": 4.4, "cdelt2": 4.4})
    assert sf.check_disk(wrong).reasons == ("the limb's radius is 990 arcsec, but the header says 946",)
    noise = np.random.default_rng(0).normal(0, 1000, sun.data.shape)
    assert "the noise is" in check(sun, sun.data + noise).reasons[-1]
    for nothing in (noise, np.zeros(noise.shape)):
        quality = check(sun, nothing)
        assert quality.reasons[0] == "no round limb can be found"
        assert not quality.traceable
        assert np.isnan(quality.limb_offset)


@pytest.mark.parametrize(
    ("hidden", "transmission"),
    [(X + Y > 100, 0.7), (X > -30, 0.0), (np.hypot(X - 60, Y) < 40, 0.5), (np.abs(X - 0.5 * Y - 40) < 2, 0.1)],
    ids=["thin cloud", "dome", "small cloud", "wire"],
)
def test_what_is_hidden_is_marked_and_little_else(sun, hidden, transmission):
    quality = check(sun, np.where(hidden, transmission, 1) * sun.data)
    obscured = quality.obscured.data > 0
    assert obscured[hidden & (DISTANCE < 0.96)].all()
    assert obscured[~hidden & (DISTANCE < 1)].mean() < 0.1
    assert (quality.usable, quality.traceable) == (False, True)


def test_the_suns_own_features_and_a_filters_tilt_are_not_cloud(sun):
    features = np.where((np.abs(Y + 80) < 6) & (np.abs(X) < 100), 0.5, 1)
    features[np.hypot(X - 50, Y - 20) < 25] = 0.75
    features[np.hypot(X - 50, Y - 20) < 6] = 0.15
    features[np.hypot(X + 90, Y - 50) < 25] = 1.5
    quality = check(sun, sun.data * features * (1 + 0.1 * X / 225))
    assert quality.usable
    assert not quality.obscured.data.any()


@pytest.mark.parametrize(("gain", "offset"), [(1e-9, 1e4), (-3.0, -2000)])
def test_gain_and_offset_do_not_matter(gain, offset):
    cloudy = sf.data.simulate_disk(size=256, cloud=0.2)
    plain, changed = sf.check_disk(cloudy), check(cloudy, gain * (cloudy.data.astype(float) + offset))
    assert changed.sharpness == pytest.approx(plain.sharpness, rel=0.01)
    assert changed.obscured_fraction == pytest.approx(plain.obscured_fraction, abs=0.01)


def test_sharpness_falls_with_blur_and_noise_does_not_raise_it(sun):
    sharpness = [sf.check_disk(sf.data.simulate_disk(size=512, blur=blur)).sharpness for blur in (0, 0.7, 1.5, 3)]
    assert (np.diff(sharpness) < 0).all()
    noisy = check(sun, sun.data + np.random.default_rng(0).normal(0, 50, X.shape))
    assert noisy.sharpness < 1.02 * sharpness[0]
    assert noisy.noise == pytest.approx(50 / 3100, rel=0.25)


def test_the_smear_has_its_angle_on_the_sky():
    smeared = sf.data.simulate_disk(size=512, smear=9)
    turned = {"pc1_1": 0.8, "pc1_2": -0.6, "pc2_1": 0.6, "pc2_2": 0.8}
    quality = sf.check_disk(sunpy.map.Map(smeared.data, smeared.meta | turned))
    assert u.isclose(quality.smear_angle, 36.9 * u.deg, atol=4 * u.deg)


def test_changes_that_keep_the_pointing_keep_a_frame_usable(sun):
    masked = sunpy.map.Map(sun.data, sun.meta, mask=DISTANCE > 0.95)
    bare = sf.make_map(sun.data, scale=4.2 * u.arcsec / u.pix)
    for smap in (
        sun.rotate(30 * u.deg),
        sun.resample([512, 300] * u.pix),
        sun.superpixel([2, 2] * u.pix),
        masked,
        bare,
    ):
        quality = sf.check_disk(smap)
        assert quality.reasons == ()
        assert quality.obscured.data.shape == smap.data.shape


def test_a_part_of_the_disk_is_refused(sun):
    with pytest.raises(ValueError, match="must show the whole disk"):
        sf.check_disk(sun.submap([0, 0] * u.pix, top_right=[200, 200] * u.pix))


@pytest.mark.parametrize("hidden", [X > 100, X < 999])
def test_a_result_is_read_back_whole(sun, hidden, tmp_path):
    quality = check(sun, np.where(hidden, 0, sun.data))
    quality.write(tmp_path / "quality.fits")
    read = sf.DiskQuality.read(tmp_path / "quality.fits")
    assert (read.header_cards(), read.traceable) == (quality.header_cards(), quality.traceable)
    assert u.allclose(read.limb.Tx, quality.limb.Tx)
    np.testing.assert_array_equal(read.obscured.data, quality.obscured.data)


def test_the_sharpest_usable_frame_is_chosen(gong_file, tmp_path):
    faults = {"cloudy": {"cloud": 0.2}, "shifted": {"shift": (9, 0)}, "blurred": {"blur": 2}, "fair": {"blur": 1}}
    files = [gong_file(sf.data.simulate_disk(size=256, **fault).data, f"{name}.fz") for name, fault in faults.items()]
    with pytest.warns(sf.SunkitFibrilWarning, match="lost.fits"):
        assert sf.sharpest_disk([*files, tmp_path / "lost.fits"]).name == "fair.fz"
    with pytest.raises(ValueError, match=r"cloudy\.fz: .* obscured\. shifted\.fz: the disk is 76 arcsec"):
        sf.sharpest_disk(files[:2])


@pytest.mark.parametrize(
    ("name", "usable", "traceable"),
    [
        ("gong_clear/20110429135554Bh", True, True),
        ("gong_spoiled/20150109162854Bh", False, True),
        ("gong_spoiled/20111211154554Bh", False, False),
    ],
)
def test_real_frames(real_data, name, usable, traceable):
    picture = np.array(Image.open(real_data / f"{name}.jpeg"))[::-1]
    quality = sf.check_disk(sunpy.map.Map(picture, fits.Header.fromtextfile(real_data / "headers/gong.header")))
    assert (quality.usable, quality.traceable) == (usable, traceable)


def test_a_sky_that_was_painted_over_is_as_a_masked_one(sun):
    painted, masked = (check(sun, np.where(DISTANCE > 0.95, value, sun.data)) for value in (0, np.nan))
    assert painted.usable
    assert painted.header_cards() == masked.header_cards()
    tracings = (
        sf.trace_fibrils(sunpy.map.Map(np.where(DISTANCE > 0.95, value, sun.data), sun.meta), method="threshold")
        for value in (0, np.nan)
    )
    np.testing.assert_array_equal(*(tracing.probability.data for tracing in tracings))
    # The true limb of a small disk is soft, however black its sky is.
    small = sunpy.map.Map(np.maximum(sun.data - 150, 0), sun.meta | {"cdelt1": 4.0, "cdelt2": 4.0})
    assert "the limb's radius" in sf.check_disk(small).reasons[0]


def test_stretched_contrast_is_not_cloud_and_hides_none(sun):
    rng = np.random.default_rng(0)
    network, plage = (ndimage.gaussian_filter(rng.normal(size=X.shape), sigma) for sigma in (2, 15))
    clear = 1 + 0.025 * network / network.std() + 0.025 * plage / plage.std()
    for cloud, usable in ((1, True), (np.where(X > 100, 0.75, 1), False)):
        assert check(sun, (DISTANCE < 1) * np.maximum(clear * cloud - 0.7, 0.01)).usable == usable


@pytest.mark.filterwarnings("ignore:.*picture of the whole Sun")
def test_a_real_disk_without_limb_darkening_is_clear(real_data):
    quality = sf.check_disk(sf.read_map(real_data / "bbso_2015/bbso_halph_fr_20150801_174814.jpg", date="2015-08-01"))
    assert (quality.usable, quality.obscured_fraction) == (True, 0)
