import csv

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.table import Table
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril.cli import main
from sunkit_fibril.filaments.segment import find_fragments, link_fragments


def cut(smap):
    """The first two filaments, one in each hemisphere, and the first sunspot."""
    return smap.submap([290, 190] * u.pix, top_right=[470, 780] * u.pix)


def with_data(smap, data, **cards):
    return sunpy.map.Map(np.ascontiguousarray(data), dict(smap.meta) | cards)


@pytest.fixture(scope="module")
def scene():
    return sf.data.simulate_filaments(count=2, sunspots=1)


@pytest.fixture(scope="module")
def image(scene):
    return cut(scene.image)


@pytest.fixture(scope="module")
def found(image):
    return sf.find_filaments(image)


def linked(bars):
    marked = np.sum(bars, axis=0, dtype=np.float32)
    return link_fragments(*find_fragments(marked, marked), marked)


def north_first(filaments):
    return filaments.catalog[np.argsort(-filaments.catalog["position"].Ty)]


def test_outlines_places_and_hands_are_the_true_ones_and_the_sunspot_is_left_out(scene, found):
    catalog, truth = north_first(found), cut(scene.labels).data
    assert tuple(catalog["chirality"]) == scene.chirality
    assert u.allclose(catalog["latitude"], [24, -32] * u.deg, atol=2 * u.deg)
    assert u.allclose(catalog["longitude"], -20 * u.deg, atol=2 * u.deg)
    for number, row in enumerate(catalog, 1):
        ours, true = found.labels.data == row["label"], truth == number
        assert (ours & true).sum() / (ours | true).sum() > 0.65
        mu = np.cos(row["latitude"]) * np.cos(row["longitude"])
        assert u.isclose(row["area"], row["sky_area"] * (0.735 * u.Mm / u.arcsec) ** 2 / mu, rtol=0.04)
        assert ours[found.spines.labels.data == row["label"]].mean() > 0.8
        place = found.labels.pixel_to_world(*np.nonzero(true)[::-1] * u.pix).heliographic_stonyhurst
        points = (place.lon.deg - place.lon.deg.mean()) * np.cos(place.lat.rad) + 1j * (
            place.lat.deg - place.lat.deg.mean()
        )
        assert abs(np.angle(np.sum(points**2) / np.exp(2j * row["tilt"].to_value(u.rad)), deg=True)) / 2 < 10


def test_a_mirror_image_has_the_other_hand_unless_its_header_says_so(image, found):
    mirrored = with_data(image, image.data[:, ::-1], crpix1=image.data.shape[1] + 1 - image.meta["crpix1"])
    assert north_first(sf.find_filaments(mirrored))["chirality"].tolist() == ["sinistral", "dextral"]
    declared = north_first(sf.find_filaments(with_data(mirrored, mirrored.data, cdelt1=-image.meta["cdelt1"])))
    assert declared["chirality"].tolist() == ["dextral", "sinistral"]
    for name in ("area", "tilt", "longitude"):
        assert u.allclose(declared[name], north_first(found)[name], rtol=0.01)


def test_coarse_pixels_give_the_same_filaments_but_no_hand(image, found):
    catalog = north_first(sf.find_filaments(image.superpixel([2, 2] * u.pix)))
    assert u.allclose(catalog["area"], north_first(found)["area"], rtol=0.25)
    assert set(catalog["chirality"]) == {"unknown"}


def test_a_subtracted_background_and_padding_change_little(image, found):
    with pytest.warns(sf.SunkitFibrilWarning, match="nominal"):
        subtracted = sf.find_filaments(with_data(image, image.data - np.median(image.data)))
    padded = sf.find_filaments(with_data(image, image.data * (np.arange(image.data.shape[1]) < 165)))
    assert np.isnan(padded.contrast.data[:, 165:]).all()
    for other in (subtracted, padded):
        assert u.allclose(north_first(other)["area"], north_first(found)["area"], rtol=0.15)


def test_without_a_pointing_only_the_measures_on_the_sky_are_given(image, found):
    loose = sf.find_filaments(sf.make_map(image.data, scale=image.scale[0]))
    assert u.allclose(north_first(loose)["sky_area"], north_first(found)["sky_area"], rtol=0.15)
    assert np.isnan(loose.catalog["area"]).all()
    with pytest.raises(ValueError, match="pointing"):
        loose.hek_catalog()
    with pytest.raises(ValueError, match="pointing"):
        sf.analysis.track_filaments([loose, loose])


@pytest.mark.parametrize("grain", [0, 1, 3, None])
def test_an_image_without_filaments_gives_an_empty_result(image, grain, tmp_path):
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=image.data.shape), grain or 0)
    empty = sf.find_filaments(with_data(image, 1000 + (0 if grain is None else 30) * noise / noise.std()))
    assert len(empty) == len(empty.spines) == len(empty.hek_catalog()) == empty.labels.data.max() == 0
    if grain is None:
        empty.write(tmp_path / "empty.fits")
        assert sf.Filaments.read(tmp_path / "empty.fits").plot().axes


def test_a_disk_may_be_a_little_off_centre_but_not_far():
    with pytest.warns(sf.SunkitFibrilWarning, match="from where the header puts it"):
        assert len(sf.find_filaments(sf.data.simulate_disk(size=400, shift=(2.5, 0)))) == 1
    with pytest.raises(ValueError, match="spoiled"):
        sf.find_filaments(sf.data.simulate_disk(size=400, shift=(8, 0)))


def test_the_shade_along_an_edge_is_no_filament(image):
    shaded = image.data * (1 - 0.25 * np.exp(-np.arange(image.data.shape[1]) / 8))
    assert len(sf.find_filaments(with_data(image, shaded))) == 2


def test_what_is_not_the_chromosphere_is_refused(image):
    rng = np.random.default_rng(0)
    specks = rng.choice([-1, 0, 1], image.data.shape, p=[0.002, 0.996, 0.002]) * 1500.0
    field = ndimage.gaussian_filter(specks, 1) + rng.normal(0, 5, specks.shape)
    for smap, cause in [
        (with_data(image, field), "magnetogram"),
        (with_data(image, field + 1000), "magnetogram"),
        (with_data(image, image.data, bunit="G"), "not an intensity"),
        (with_data(image, image.data, wavelnth=6173), "6173"),
        (with_data(image, image.data, crval1=3000), "off the limb"),
        (image.superpixel([4, 4] * u.pix), "pixels of 6 or less"),
    ]:
        with pytest.raises(ValueError, match=cause):
            sf.find_filaments(smap)


@pytest.mark.parametrize("seed", range(5))
def test_fragments_in_line_share_a_label_and_those_side_by_side_do_not(seed):
    places = (np.arange(160) - 80 + 1j * (np.arange(160)[:, None] - 80)) * np.exp(
        7j * np.random.default_rng(seed).random()
    )
    bars = [
        (np.abs((places - middle).real) < 20) & (np.abs((places - middle).imag) < 2.5) for middle in (-25, 25, 25 + 16j)
    ]
    labels, spines = linked(bars)
    first, second, beside = (set(labels[bar]) for bar in bars)
    assert first == second != beside
    assert sorted(spines.lengths) == pytest.approx([40, 90], rel=0.12)


@pytest.mark.parametrize(("gap", "count", "doubtful"), [(4, 1, False), (8, 1, True), (11, 2, True), (30, 2, False)])
def test_a_length_is_doubtful_if_a_gap_is_near_the_longest_that_is_joined(gap, count, doubtful):
    y, x = np.indices((20, 160))
    _, spines = linked([(abs(y - 10) < 3) & (x > start) & (x < start + 50) for start in (5, 55 + gap)])
    assert len(spines) == count
    assert (spines.properties["doubtful_length"] > 45).tolist() == [doubtful] * count


def test_ends_that_run_past_each_other_are_joined():
    y, x = np.indices((30, 120))
    _, spines = linked([(abs(y - row) < 2) & (abs(x - middle) < 28) for row, middle in ((12, 35), (18, 83))])
    assert spines.lengths == pytest.approx([104], rel=0.1)


def test_selecting_and_storing_keep_the_parts_together(found, tmp_path):
    found[1:].write(tmp_path / "second.fits")
    second = sf.Filaments.read(tmp_path / "second.fits")
    assert set(second.labels.data.flat) == set(second.spines.labels.data.flat) == {0, 2}
    assert second.catalog["chirality"][0] == found.catalog["chirality"][1]
    np.testing.assert_array_equal(second.contrast.data, found.contrast.data)
    both = found[:]
    both.catalog.remove_row(0)
    np.testing.assert_array_equal(both.labels.data, second.labels.data)


def test_spines_serve_as_a_tracing(found):
    along = sf.analysis.sample_map(found.spines, found.contrast)
    assert np.median(along["value"]) < -0.15
    assert len(found.spines.split(1, at=found.spines.catalog["position"][0])) == 3


def test_the_verb_resumes_and_writes_both_tables(image, found, tmp_path, capsys):
    image.save(tmp_path / "sun.fits")
    hek, summary = tmp_path / "hek.csv", tmp_path / "summary.csv"
    command = ["filaments", tmp_path / "sun.fits", "-o", tmp_path / "out", "--summary", summary, "--hek", hek]
    assert main(list(map(str, command))) == main(list(map(str, command))) == 0
    assert "1 already up to date" in capsys.readouterr().out
    assert next(csv.DictReader(summary.read_text().splitlines()))["filaments"] == "2"
    table = Table.read(hek)
    table.sort("hgs_y")
    assert table["fi_chirality"].tolist() == [-1, 1]
    assert table["fi_length"].sum() == pytest.approx(found.catalog["length"].sum().to_value(u.cm), rel=1e-3)
    assert table["hpc_boundcc"][0].startswith("POLYGON((")
    hek.write_text("my own notes")
    assert main(list(map(str, command))) == 1
    assert hek.read_text() == "my own notes"


def test_a_real_disk_gives_the_same_filaments_with_and_without_limb_darkening(real_data):
    paths = [real_data / f"bbso_2015/bbso_halph_{kind}_20150804_183249.jpg" for kind in ("fl", "fr")]
    with pytest.warns(sf.SunkitFibrilWarning, match="whole Sun"):
        disks = [sf.read_map(path, date="2015-08-04 18:32:49") for path in paths]
    parts = [disk.submap([1100, 300] * u.pix, top_right=[1750, 800] * u.pix) for disk in disks]
    first, second = (sf.find_filaments(part).catalog["area"].max() for part in parts)
    assert first > 2000 * u.Mm**2
    assert u.isclose(first, second, rtol=0.2)
