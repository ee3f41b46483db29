"""Tracing where the Map has real pointing."""

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.coordinates import SkyCoord
from astropy.io import fits
from PIL import Image
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril.fibrils.metrics import angle_difference, centre_line_scores

SIZE, CENTRE, RADIUS = 512, 255, 225


@pytest.fixture(scope="module")
def disk(ridge):
    """A limb-darkened disk with a bright rim. One fibril runs west across its centre; one rises at 45 degrees."""
    y, x = np.indices((SIZE, SIZE))
    radius = np.hypot(x - CENTRE, y - CENTRE) / RADIUS
    light = np.where(radius < 1, 0.4 + 0.6 * np.sqrt(np.clip(1 - radius**2, 0, 1)), 0.03)
    light += 0.5 * np.exp(-(((radius - 1.005) * RADIUS) ** 2) / 2)
    depth = ridge(x.shape, [225, 285], [255, 255]) + ridge(x.shape, [380, 410], [240, 270])
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 0.03, x.shape), 1)
    return (3000 * ndimage.gaussian_filter(light, 1) * (1 - 0.2 * depth + noise)).astype("f4")


def test_only_the_fibrils_on_a_gong_disk_are_traced_and_deprojected(disk, gong_file):
    smap = sunpy.map.Map(gong_file(disk))
    tracing = sf.trace_fibrils(smap)
    catalog = tracing.catalog[np.argsort(tracing.catalog["x"])]
    assert len(catalog) == 2
    assert np.isnan(tracing.probability.data[CENTRE, CENTRE + RADIUS])
    assert (angle_difference(catalog["orientation"], [0, 45] * u.deg) < 1 * u.deg).all()
    for row in catalog:
        surface = tracing.curve(row["label"]).transform_to("heliographic_stonyhurst")
        assert u.isclose(row["surface_length"], surface[1:].separation_3d(surface[:-1]).sum(), rtol=0.01)
        west = (surface[-1].lon - surface[0].lon) * np.cos(surface.lat.mean())
        assert angle_difference(row["surface_orientation"], np.arctan2(np.diff(surface.lat).sum(), west)) < 1 * u.deg


def test_a_rotated_kso_image_gives_the_same_angles(disk, kso_file):
    # North is 26 degrees anticlockwise of up, with the first row at the bottom.
    angle = np.radians(26)
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    rotated = ndimage.affine_transform(disk, matrix, CENTRE - matrix @ [CENTRE, CENTRE], mode="nearest")
    catalog = sf.trace_fibrils(sf.read_map(kso_file(rotated, angle=26.0))).catalog
    catalog = catalog[np.argsort(catalog["length"])[::-1][:2]]
    assert (angle_difference(catalog["orientation"], [0, 45] * u.deg) < 1 * u.deg).all()


def test_a_bare_array_has_no_surface_columns(scene, trace_array):
    tracing = trace_array(scene.image.data[:96, :96])
    assert not tracing.grid.has_pointing
    assert "surface_length" not in tracing.catalog.colnames


def test_a_field_off_the_limb_needs_asking_for(scene):
    beyond = SkyCoord(1000 * u.arcsec, 0 * u.arcsec, frame=scene.image.coordinate_frame)
    smap = sf.make_map(scene.image.data[:128, :128], scale=0.1 * u.arcsec / u.pix, center=beyond)
    with pytest.raises(ValueError, match="off_limb=True"):
        sf.trace_fibrils(smap)
    catalog = sf.trace_fibrils(smap, off_limb=True).catalog
    assert len(catalog) > 0
    assert np.isnan(catalog["surface_length"]).all()


def test_a_real_disk_is_not_flooded_and_a_submap_agrees_with_it(real_data):
    picture = np.array(Image.open(real_data / "gong/20110306082634Lh.jpeg").convert("L"))[::-1]
    smap = sunpy.map.Map(picture, fits.Header.fromtextfile(real_data / "headers/gong.header"))
    # Few of this disk's streaks are sure, so a low threshold gives more to compare.
    tracing = sf.trace_fibrils(smap, threshold=0.2)
    mask = tracing.mask.data
    y, x = np.nonzero(mask)
    assert np.hypot(x - 1023, y - 1023).max() < 890
    assert 0.0004 < mask.sum() / (np.pi * 900**2) < 0.002
    # Foreshortened mottles would crowd the last tenth of the radius, where only a few filaments lie.
    radius = np.hypot(*(np.indices(mask.shape) - 1023)) / 900
    assert mask[(radius > 0.9) & (radius < 0.97)].mean() < 0.001
    # An elongated group of umbrae.
    assert not mask[1468:1482, 1468:1488].any()
    submap = tracing.image.submap([1203, 1301] * u.pix, top_right=[1702, 1800] * u.pix)
    part = sf.trace_fibrils(submap, threshold=0.2).mask.data
    inner = np.s_[20:-20, 20:-20]
    assert centre_line_scores(part[inner], mask[1301:1801, 1203:1703][inner]).f1 > 0.9


def test_what_an_obstacle_hides_is_missing_data(disk, gong_file):
    hidden = np.indices(disk.shape)[1] > 340
    smap = sf.read_map(gong_file(np.where(hidden, 0.3 * disk, disk)))
    with pytest.warns(sf.SunkitFibrilWarning, match="obscured parts were left out"):
        tracing = sf.trace_fibrils(smap, method="threshold")
    assert np.isnan(tracing.probability.data[hidden]).all()
    assert not tracing.mask.data[:, 335:].any()
    assert tracing.mask.data[254:257, 230:280].sum() > 45
    assert not tracing.mask.meta["DISKOK"]
    assert tracing.mask.meta["OBSCURED"] == pytest.approx(0.3, abs=0.05)
    assert sf.trace_fibrils(smap, method="threshold", keep_spoiled=True).mask.data[:, 335:].any()


def test_even_a_small_part_is_not_left_out_silently(disk, gong_file):
    plane = disk.copy()
    plane[150:155, 200:240] = 0
    with pytest.warns(sf.SunkitFibrilWarning, match="of the disk is obscured, and was left out"):
        assert sf.trace_fibrils(sf.read_map(gong_file(plane)), method="threshold").mask.meta["DISKOK"]


def test_a_misplaced_disk_is_refused_unless_asked_for(disk, gong_file):
    smap = sf.read_map(gong_file(np.roll(disk, 10, axis=1)))
    with pytest.raises(ValueError, match=r"42 arcsec from where the header puts it.*keep_spoiled=True"):
        sf.trace_fibrils(smap, method="threshold")
    assert sf.trace_fibrils(smap, method="threshold", keep_spoiled=True).mask.meta["LIMBOFF"] == pytest.approx(
        42, abs=1
    )


def test_a_map_of_velocities_or_of_the_corona_is_not_screened(cards):
    noise = np.random.default_rng(0).normal(size=(128, 128))
    whole = cards | {"CDELT1": 16, "CDELT2": 16, "CRPIX1": 64, "CRPIX2": 64, "CRVAL1": 0, "CRVAL2": 0}
    for kind in ({"BUNIT": "km/s"}, {"WAVELNTH": 30.4, "WAVEUNIT": "nm"}):
        assert "DISKOK" not in sf.trace_fibrils(sunpy.map.Map(noise, whole | kind), method="threshold").mask.meta


@pytest.mark.parametrize("scale", [4.2, 3.0])
def test_only_the_disk_of_a_picture_without_pointing_is_traced(disk, scale):
    radius = np.hypot(*(np.indices(disk.shape) - CENTRE))
    picture = np.where(radius < 250, disk + 500 * (radius > RADIUS + 3), 0)
    tracing = sf.trace_fibrils(sf.make_map(picture, scale=scale * u.arcsec / u.pix), method="threshold")
    assert not tracing.grid.has_pointing
    assert np.isnan(tracing.probability.data[radius > RADIUS - 2]).all()
    assert tracing.mask.data[254:257, 230:280].sum() > 45


def test_a_large_filament_along_the_limb_is_not_taken_for_a_mottle(real_data):
    with pytest.warns(sf.SunkitFibrilWarning, match="whole Sun"):
        smap = sf.read_map(real_data / "gong/20110815140454Bh.jpeg", date="2011-08-15T14:04:54")
    catalog = sf.trace_fibrils(smap.submap([1400, 1150] * u.pix, top_right=[1950, 1750] * u.pix)).catalog
    longest = catalog[np.argmax(catalog["length"])]
    assert longest["length"] > 200 * u.arcsec
    assert np.hypot(longest["x"].value - 300, longest["y"].value - 300) < 60
