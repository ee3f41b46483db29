import pickle
from functools import partial

import astropy.units as u
import dask.array as da
import numpy as np
import pytest
from astropy.io import fits
from ndcube import NDCube
from scipy.spatial import KDTree

import sunkit_fibril as sf
from sunkit_fibril._utils.h_alpha import quiet_h_alpha
from sunkit_fibril.cli import main

KM_S = u.km / u.s
X = np.linspace(-1.5, 1.5, 31)
ROWS, COLUMNS = np.indices((80, 96))
# These plain strands need neither their resolution measured nor many samples.
trace_scan = partial(sf.trace_scan, min_width=0.35 * u.arcsec, samples=8)


def strand(row):
    return np.exp(-0.5 * ((ROWS - row - 0.1 * COLUMNS) / 2) ** 2 - ((COLUMNS - 48) / 36) ** 8)


def cloud(row, velocity, x=X, source=0.12, background=None):
    background = quiet_h_alpha(x)[:, None, None] if background is None else background
    depth = strand(row) * np.exp(-(((x - velocity / 45.68) / 0.35) ** 2))[:, None, None]
    return source + (background - source) * np.exp(-depth)


def cube_of(data, x=X, **options):
    noisy = np.random.default_rng(0).normal(data, 0.003)
    options = {"rest_wavelength": 6562.8 * u.AA} | options
    return sf.make_cube(noisy, (6562.8 + x) * u.AA, scale=0.1 * u.arcsec, **options)


@pytest.fixture(scope="module")
def scan():
    return sf.data.simulate_fibril_scan(shape=(160, 160), count=6, rng=3)


@pytest.fixture(scope="module")
def tracing(scan):
    return trace_scan(scan.cube)


def test_each_fibril_is_found_once_with_its_velocity(scan, tracing):
    truth, catalog = scan.points, tracing.catalog
    tree = KDTree(np.column_stack([truth["x"].value, truth["y"].value]))
    distance, nearest = tree.query(np.column_stack([catalog["x"].value, catalog["y"].value]))
    assert distance.max() < 2
    assert sorted(truth["label"][nearest]) == list(scan.catalog["label"])
    assert u.allclose(catalog["velocity"], truth["velocity"][nearest], atol=3 * KM_S)
    assert (catalog["wavelength_min"] <= catalog["wavelength"]).all()
    assert (catalog["wavelength"] <= catalog["wavelength_max"]).all()
    assert set(np.unique(tracing.labels.data)) == {0, *catalog["label"]}


def test_the_image_is_binned_as_that_of_any_tracing(tracing):
    binned = tracing.image.superpixel([2, 2] * u.pix).data
    np.testing.assert_allclose(binned, tracing.image.data.reshape(80, 2, 80, 2).sum(axis=(1, 3)), rtol=1e-5)


def test_wing_only_features_are_one_selection():
    catalog = trace_scan(cube_of(cloud(12, -35, background=cloud(35, 0, background=cloud(58, 30))))).catalog
    catalog = catalog[np.argsort(catalog["y"])]
    assert list(catalog["wing"]) == [-1, 0, 1]
    assert u.allclose(catalog["velocity"], [-35, 0, 30] * KM_S, atol=1 * KM_S)


def test_fast_fibrils_of_the_two_wings_may_cross_in_their_shared_image():
    steep = cloud(35, -45)[:, :, 8:88].swapaxes(1, 2)
    catalog = trace_scan(cube_of(cloud(35, 45, background=np.pad(steep, ((0, 0), (0, 0), (8, 8)), "edge")))).catalog
    assert u.allclose(np.sort(catalog["velocity"]), [-45, 45] * KM_S, atol=2 * KM_S)


def test_dark_lane_in_the_photosphere_is_no_fibril():
    catalog = trace_scan(cube_of(cloud(20, 15) * (1 - 0.2 * strand(55)))).catalog
    assert len(catalog) == 1
    assert catalog["y"][0] < 40 * u.pix


def test_bright_fibril_has_a_velocity():
    catalog = trace_scan(cube_of(cloud(35, -10, source=0.8)), polarity="bright").catalog
    assert u.allclose(catalog["velocity"][[catalog["length"].argmax()]], [-10] * KM_S, atol=1.5 * KM_S)


def test_spicule_needs_no_background():
    cube = cube_of(cloud(35, 30, source=0.3, background=0))
    catalog = trace_scan(cube, polarity="bright", off_limb=True).catalog
    assert u.allclose(catalog["velocity"], [30] * KM_S, atol=1 * KM_S)
    assert list(catalog["wing"]) == [1]


def test_scan_of_one_wing_needs_a_rest_wavelength():
    x, data = X[:15], cloud(35, -30, X[:15])
    catalog = trace_scan(cube_of(data, x)).catalog
    assert u.allclose(catalog["velocity"], [-30] * KM_S, atol=3 * KM_S)
    with pytest.warns(sf.SunkitFibrilWarning, match="Give rest_wavelength"):
        catalog = trace_scan(cube_of(data[2::3], x[2::3], rest_wavelength=None)).catalog
    assert np.isnan(catalog["velocity"]).tolist() == [True]


def test_window_reaches_faster_fibrils():
    x = np.linspace(-3.5, 1.5, 41)
    catalog = trace_scan(cube_of(cloud(35, -115, x), x), window=[6559, 6564.5] * u.AA).catalog
    assert len(catalog) == 1
    assert u.allclose(catalog["velocity"], -115 * KM_S, atol=2 * KM_S)


@pytest.mark.parametrize("profile", [quiet_h_alpha(X), np.ones(31)], ids=["a line", "pure noise"])
def test_empty_scan_has_no_fibrils(profile, tmp_path):
    empty = trace_scan(cube_of(np.tile(profile[:, None, None], (1, 80, 96))))
    empty.write(tmp_path / "empty.fits")
    catalog = sf.FibrilTracing.read(tmp_path / "empty.fits").catalog
    assert (len(catalog), catalog["velocity"].unit) == (0, KM_S)


def test_three_wavelengths_give_fibrils_without_velocities():
    x = np.array([-0.6, 0, 0.6])
    catalog = trace_scan(cube_of(cloud(35, -25, x), x)).catalog
    assert u.allclose(catalog["wavelength"], [6562.2] * u.AA, rtol=1e-6)
    assert np.isnan(catalog["velocity"]).all()


def test_pictures_are_traced_without_velocities():
    x = np.array([-0.6, -0.4, 0, 0.4, 0.6])
    data = cube_of(cloud(35, 30, x), x).data
    data = data - data.min(axis=(1, 2), keepdims=True)
    pictures = np.round(1 + 254 * data / data.max(axis=(1, 2), keepdims=True))
    with pytest.warns(sf.SunkitFibrilWarning, match="scaled on its own"):
        catalog = trace_scan(sf.make_cube(pictures, (6562.8 + x) * u.AA, scale=0.1 * u.arcsec)).catalog
    assert list(catalog["wing"]) == [1]
    assert np.isnan(catalog["velocity"]).all()


def test_dask_cube_gives_the_same_fibrils(scan, tracing):
    lazy = trace_scan(NDCube(da.from_array(scan.cube.data, (31, 40, 160)), scan.cube.wcs, unit=scan.cube.unit))
    np.testing.assert_array_equal(lazy.labels.data, tracing.labels.data)
    assert u.allclose(lazy.catalog["velocity"], tracing.catalog["velocity"], atol=0.01 * KM_S)


def test_result_can_be_edited_saved_and_joined_to_a_fit(scan, tracing, tmp_path):
    label = tracing.catalog["label"][0]
    tracing.split(label, at=tracing.catalog["position"][0]).write(tmp_path / "split.fits")
    stored = sf.FibrilTracing.read(tmp_path / "split.fits")
    assert np.isfinite(stored.catalog["velocity"]).sum() == len(tracing) + 1
    assert stored.mask.meta["velzsrc"] == "cube"
    catalog = sf.analysis.catalog_with_spectra(tracing, fit=sf.fit_line(scan.cube))
    assert (catalog["velocity"] == tracing.catalog["velocity"]).all()
    assert "fit_velocity" in catalog.colnames


@pytest.mark.filterwarnings("ignore:.*the quiet Sun's line lies at")
def test_command_gives_a_run_one_zero(tmp_path):
    x = X[::3]
    for name, drift in (("a", 0), ("b", 0.2)):
        cube = cube_of(cloud(35, 20, x - drift), x, rest_wavelength=None)
        fits.writeto(tmp_path / f"{name}.fits", cube.data, cube.wcs.to_header())
    assert main(["trace-scan", str(tmp_path), "-o", str(tmp_path / "out"), "--workers", "1"]) == 0
    first, second = (sf.FibrilTracing.read(tmp_path / "out" / f"{name}.fibrils.fits") for name in "ab")
    assert u.allclose([*first.catalog["velocity"], *second.catalog["velocity"]], [20, 29.1] * KM_S, atol=1.5 * KM_S)
    assert (second.mask.meta["velzsrc"], second.mask.meta["velzfile"]) == ("run", "a.fits")
    assert len(sf.trace_scan_files(tmp_path, tmp_path / "out").kept) == 2


def test_inverse_evershed_flow_is_a_redshift(real_data):
    cube = sf.data.fiss_scan()
    tracing, cloud = sf.trace_scan(cube), sf.fit_cloud(cube)
    catalog = sf.analysis.catalog_with_spectra(tracing, fit=cloud)
    measured = catalog[np.isfinite(catalog["velocity"])]
    assert len(measured) > 0.75 * len(catalog) > 20
    # Dust on the slit darkens two rows near the top by 1%.
    assert not np.any(
        (catalog["y"] > 230 * u.pix)
        & (np.abs(np.sin(catalog["orientation"])) < 0.02)
        & (catalog["length"] > 3 * u.arcsec)
    )
    east = measured[(measured["x"] < 50 * u.pix) & (np.abs(measured["y"] - 130 * u.pix) < 30 * u.pix)]
    assert np.median(east["velocity"]) > 3 * KM_S
    both = measured[measured["fit_share"] > 0.3]
    apart = np.abs(both["velocity"] - both["fit_velocity"])
    assert np.mean((apart > 3 * KM_S) & (apart > 3 * both["velocity_error"])) < 0.1


def test_a_submap_keeps_the_spectral_columns(tracing):
    whole = tracing.catalog[0]
    for corner in (u.Quantity([whole["x"], whole["y"] + 3 * u.pix]), [159, 80] * u.pix):
        catalog = tracing.submap([0, 0] * u.pix, top_right=corner).catalog
        before = tracing.catalog[np.searchsorted(tracing.catalog["label"], catalog["label"])]
        assert np.any(catalog["length"] < 0.9 * before["length"])
        for name in ("wavelength", "wavelength_min", "wavelength_max", "velocity", "velocity_error", "wing"):
            assert list(catalog[name]) == list(before[name])


def test_edited_fibrils_get_a_velocity_while_the_cube_is_at_hand(scan, tracing):
    whole = tracing.catalog[tracing.catalog["length"].argmax()]
    split = tracing.split(whole["label"], at=whole["position"])
    drawn = tracing[:0].submap([2, 3] * u.pix, top_right=[159, 159] * u.pix).add(tracing.curve(whole["label"])[4:-4:4])
    joined = split.join(split.catalog["label"][-2:])
    for catalog in (split.catalog[-2:], joined.catalog[-1:], drawn.catalog):
        assert u.allclose(catalog["velocity"], whole["velocity"], atol=3 * KM_S)
    alone = pickle.loads(pickle.dumps(tracing)).split(whole["label"], at=whole["position"])
    assert np.isnan(alone.catalog["velocity"][-2:]).all()
    assert alone.catalog["wing"][-2:].mask.all()
    again = sf.analysis.measure_velocities(alone, scan.cube).catalog
    assert u.allclose(again["velocity"][-2:], split.catalog["velocity"][-2:], atol=0.01 * KM_S)
    assert u.allclose(again["velocity"], split.catalog["velocity"], atol=1 * KM_S)
    with pytest.raises(ValueError, match="differ in size"):
        sf.analysis.measure_velocities(alone, sf.make_cube(scan.cube.data, (6562.8 + X) * u.AA, scale=1 * u.arcsec))


def test_a_neighbour_in_one_flank_raises_the_error_and_not_the_velocity():
    cubes = cube_of(cloud(35, 0)), cube_of(cloud(35, 0, background=cloud(42, 22)))
    tracing = sf.trace_fibrils(cubes[0][15], method="threshold")
    tracing = tracing[tracing.catalog["length"].argmax()]
    alone, beside = (sf.analysis.measure_velocities(tracing, cube).catalog[0] for cube in cubes)
    assert abs(beside["velocity"]) < 1.5 * KM_S
    assert beside["velocity_error"] > 1.5 * alone["velocity_error"]
