import pickle
import tracemalloc

import astropy.units as u
import dask.array as da
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from ndcube import NDCube, NDCubeSequence
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score, davies_bouldin_score, silhouette_score

import sunkit_fibril as sf
from sunkit_fibril._utils.threads import limit_threads

WAVELENGTHS = (6562.8 + np.linspace(-1.5, 1.5, 17)) * u.AA
SCALE = 0.1 * u.arcsec / u.pix


def as_cube(data, wavelengths=WAVELENGTHS, **options):
    return sf.make_cube(data, wavelengths, scale=SCALE, **options)


def labels(cube, **options):
    return sf.segment_spectra(cube, **options).labels.data


def noisier(cube, seed):
    return cube * (1 + 0.002 * np.random.default_rng(seed).standard_normal(cube.data.shape))


def patches(sizes, seed=0, noise=0.005):
    """Return a cube of 50 columns with a random profile for each region, and the regions."""
    rng = np.random.default_rng(seed)
    level, dip, shift = (
        rng.permutation(np.linspace(*ends, len(sizes))) for ends in [(0.4, 1), (0.3, 0.8), (-0.3, 0.3)]
    )
    profiles = level * (1 - dip / (1 + ((WAVELENGTHS.value[:, None] - 6562.8 - shift) / 0.5) ** 2))
    regions = np.repeat(np.arange(len(sizes)), sizes).reshape(-1, 50)
    return as_cube(profiles[:, regions] + noise * rng.standard_normal((17, *regions.shape))), regions


@pytest.fixture(scope="module")
def scan():
    return sf.data.simulate_scan(shape=(70, 60))


@pytest.fixture(scope="module")
def first(scan):
    return sf.segment_spectra(scan.cube)


@pytest.mark.parametrize("seed", range(3))
def test_online_training_recovers_a_sunspot_with_its_umbra_in_the_first_row(scan, seed):
    found = labels(scan.cube, shape=(2, 2), method="online", rng=seed)
    assert adjusted_rand_score(scan.regions.data.ravel(), found.ravel()) > 0.95
    assert found[35, 30] <= 2


@pytest.mark.parametrize("seed", range(3))
def test_regions_of_different_sunspots_get_the_same_numbers(seed):
    scan = sf.data.simulate_scan(shape=(40 + 20 * seed, 60), noise=0.01 * seed, rng=seed)
    found = labels(scan.cube, shape=(2, 2))
    quiet, penumbra, umbra, plage = 3, 1, 2, 4
    assert np.mean(found == np.array([quiet, penumbra, umbra, plage])[scan.regions.data - 1]) > 0.99


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((1, 3), [50, 150, 3800]),
        ((2, 3), [50, 50, 100, 300, 500, 3000]),
        ((3, 3), [400] * 9),
        ((4, 4), [100] * 15 + [2500]),
    ],
)
def test_regions_of_any_size_are_recovered(shape, sizes, seed):
    cube, regions = patches(sizes, seed)
    assert adjusted_rand_score(regions.ravel(), labels(cube, shape=shape).ravel()) > 0.95


def assert_stable(cube):
    first = sf.segment_spectra(cube)
    for seed in range(1, 4):
        noisy = noisier(cube, seed)
        assert np.mean(first.som.predict(noisy).labels.data == first.labels.data) > 0.93
        assert np.mean(labels(noisy) == first.labels.data) > 0.85


def test_classes_survive_noise(scan):
    assert_stable(scan.cube)


def test_classes_of_real_scans_survive_noise(real_data):
    assert_stable(sf.data.fiss_scan())
    wavelengths = np.loadtxt(real_data / "ibis/ibis8542_wavelengths.txt") * u.AA
    assert_stable(as_cube(fits.getdata(real_data / "ibis/ibis8542_spectra.fits"), wavelengths))


def test_umbra_fibrils_and_plage_of_fiss_fall_into_different_classes(real_data):
    cube = sf.data.fiss_scan()
    segmentation = sf.segment_spectra(cube)
    boxes = np.s_[100:115, 58:75], np.s_[90:110, 2:15], np.s_[225:235, 50:62]
    counts = [np.bincount(segmentation.labels.data[box].ravel()) for box in boxes]
    umbra, fibrils, plage = (set(np.flatnonzero(count > 0.1 * count.sum())) for count in counts)
    assert len(umbra | fibrils | plage) == len(umbra) + len(fibrils) + len(plage)
    assert segmentation.som.predict(cube[:, 70:150, 30:110] * 1.3).brightness == pytest.approx(1.3, rel=0.02)


def test_threads_and_storage_change_nothing(tmp_path):
    cube = sf.data.simulate_scan(shape=(150, 220)).cube
    with limit_threads(1):
        expected = sf.segment_spectra(cube, shape=(6, 6), training_size="all", epochs=20)
    np.save(tmp_path / "cube.npy", cube.data.astype(">f4"))
    for data in (np.load(tmp_path / "cube.npy", mmap_mode="r"), da.from_array(cube.data, chunks=(5, 70, 90))):
        with limit_threads(3):
            found = sf.segment_spectra(NDCube(data, cube.wcs), shape=(6, 6), training_size="all", epochs=20)
        assert found.som.fingerprint == expected.som.fingerprint
        np.testing.assert_array_equal(found.labels.data, expected.labels.data)
        np.testing.assert_array_equal(found.distance.data, expected.distance.data)


def test_order_and_unit_of_wavelengths_change_nothing(scan, first):
    other = as_cube(np.moveaxis(scan.cube.data[::-1], 0, -1), WAVELENGTHS[::-1].to(u.nm), spectral_axis=2)
    np.testing.assert_array_equal(labels(other), first.labels.data)
    np.testing.assert_array_equal(first.som.predict(other).labels.data, first.labels.data)


@pytest.mark.parametrize("factor", [1e-12, 1e15])
def test_the_scale_of_the_values_hardly_matters(scan, first, factor):
    assert np.mean(labels(scan.cube * factor) == first.labels.data) > 0.99


def test_memory_holds_no_matrix_of_pixels_by_nodes():
    cube = sf.data.simulate_scan(shape=(400, 400), wavelengths=WAVELENGTHS[::4]).cube
    som = sf.SpectralSOM((16, 16), epochs=3, training_size=2000).fit(cube)
    tracemalloc.start()
    with limit_threads(2):
        som.predict(cube)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 400 * 256 / 2


@pytest.mark.parametrize("value", [1e5, 1e30])
def test_hot_pixels_spoil_nothing_and_stand_out(scan, first, value):
    data = scan.cube.data.copy()
    data[8, 10, 10] = data[3, 60, 5] = value
    segmentation = sf.segment_spectra(as_cube(data))
    assert np.mean(segmentation.labels.data == first.labels.data) > 0.95
    assert set(np.argsort(segmentation.distance.data, axis=None)[-2:]) == {610, 3605}


def test_a_shower_of_cosmic_rays_claims_no_node(scan):
    data = scan.cube.data.copy()
    data[8, ::11, ::11] = 20_000
    assert sf.SpectralSOM().fit(as_cube(data)).weights.max() < 1200


def test_invalid_spectra_get_label_0_and_take_no_part(scan):
    mask = np.zeros(scan.cube.data.shape, bool)
    mask[4, :20] = True
    results = []
    for value, given_mask in [(np.nan, None), (np.inf, None), (3000, mask)]:
        data = np.where(mask, np.float32(value), scan.cube.data)
        before = data.copy()
        results.append(sf.segment_spectra(NDCube(data, scan.cube.wcs, mask=given_mask)))
        np.testing.assert_array_equal(data, before)
    for result in results:
        np.testing.assert_array_equal(result.labels.data == 0, mask[4])
        np.testing.assert_array_equal(np.isnan(result.distance.data), mask[4])
        np.testing.assert_array_equal(result.som.weights, sf.SpectralSOM().fit(scan.cube[:, 20:]).weights)


def test_a_small_valid_patch_in_a_large_field_is_sampled_in_full():
    cube = sf.data.simulate_scan(shape=(200, 200)).cube
    data = np.full_like(cube.data, np.nan)
    data[:, 100:110, 50:70] = cube.data[:, 100:110, 50:70]
    np.testing.assert_array_equal(
        labels(as_cube(data), training_size=500)[100:110, 50:70], labels(cube[:, 100:110, 50:70])
    )


@pytest.mark.parametrize("value", [500, np.nan])
def test_a_constant_or_empty_plane_is_ignored(scan, value):
    data = scan.cube.data.copy()
    data[0] = value
    segmentation = sf.segment_spectra(as_cube(data), shape=(2, 2))
    np.testing.assert_array_equal(segmentation.labels.data, labels(scan.cube[1:], shape=(2, 2)))
    np.testing.assert_array_equal(segmentation.profiles.data[:, 0], value)
    assert np.isfinite(segmentation.som.weights).all()
    assert segmentation.som.predict(as_cube(data * 2)).brightness == pytest.approx(2)


def test_the_ragged_ends_of_a_window_are_left_out(scan):
    data = scan.cube.data.copy()
    data[0, 30:] = data[-1, :40] = -200
    np.testing.assert_array_equal(labels(as_cube(data)), labels(scan.cube[1:-1]))


def test_a_warm_start_on_the_same_scan_keeps_the_labels(scan, first):
    som = sf.SpectralSOM().fit(scan.cube).fit(scan.cube, warm_start=True)
    assert np.mean(som.predict(scan.cube).labels.data == first.labels.data) > 0.9


@pytest.mark.parametrize("method", ["batch", "online"])
@pytest.mark.parametrize("sizes", [[100], [30, 70, 100]])
def test_more_nodes_than_distinct_spectra(sizes, method):
    cube, regions = patches(sizes, noise=0)
    segmentation = sf.segment_spectra(cube, method=method)
    assert np.isfinite(segmentation.som.weights).all()
    assert adjusted_rand_score(regions.ravel(), segmentation.labels.data.ravel()) == 1
    np.testing.assert_array_equal(np.isnan(segmentation.profiles.data[:, 0]), segmentation.summary()["pixels"] == 0)


@given(st.tuples(st.integers(2, 6), st.integers(1, 7), st.integers(1, 7)), st.integers(1, 4), st.integers(1, 4))
def test_any_small_cube_gets_its_nearest_nodes(size, rows, columns):
    data = np.random.default_rng(size).uniform(1, 2, size)
    segmentation = sf.segment_spectra(as_cube(data, WAVELENGTHS[: size[0]]), shape=(rows, columns))
    assert np.isfinite(segmentation.som.weights).all()
    assert 1 <= segmentation.labels.data.min() <= segmentation.labels.data.max() <= rows * columns
    if data[0].size <= rows * columns:
        assert segmentation.quantization_error < 1e-3


def test_a_cube_with_nothing_valid_is_refused(scan, first):
    masked = NDCube(scan.cube.data, scan.cube.wcs, mask=np.ones(scan.cube.data.shape, bool))
    for call in (sf.segment_spectra, first.som.predict, lambda cube: first.som.predict(cube, brightness=1)):
        with pytest.raises(ValueError, match="no valid pixels"):
            call(masked)
    data = scan.cube.data.copy()
    data[8] = np.nan
    with pytest.raises(ValueError, match=r"most often at 6562\.800"):
        first.som.predict(as_cube(data))


@pytest.mark.parametrize("factor", [1, 0.6, 250])
def test_predict_allows_for_brightness(scan, first, factor):
    later = first.som.predict(scan.cube * factor)
    assert later.brightness == pytest.approx(factor)
    assert np.mean(later.labels.data == first.labels.data) > (0.999 if factor != 1 else 1 - 1e-9)
    np.testing.assert_allclose(later.profiles.data, factor * first.profiles.data, rtol=1e-3)


def test_a_cut_out_of_the_umbra_is_not_taken_for_a_dim_scan(scan, first):
    cut = scan.cube[:, 28:42, 24:36]
    assert first.som.predict(cut).brightness == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(first.som.predict(cut, brightness=1).labels.data, first.labels.data[28:42, 24:36])


@pytest.mark.parametrize("wavelengths", [WAVELENGTHS + 0.01 * u.AA, WAVELENGTHS[:9]])
def test_other_wavelengths_are_refused(scan, first, wavelengths):
    other = as_cube(scan.cube.data[: len(wavelengths)], wavelengths)
    with pytest.raises(ValueError, match=r"trained on 17 wavelengths from 6561\.300"):
        first.som.predict(other)
    with pytest.raises(ValueError, match="trained on 17 wavelengths"):
        sf.SpectralSOM().fit([scan.cube, other])


def test_several_cubes_are_trained_on_at_one_brightness(scan):
    cubes = [scan.cube, scan.cube * 0.5, noisier(scan.cube, 1) * 3]
    soms = [sf.SpectralSOM((2, 2)).fit(given) for given in (cubes, iter(cubes), NDCubeSequence(cubes))]
    assert len({som.fingerprint for som in soms}) == 1
    np.testing.assert_allclose(soms[0].weights, sf.SpectralSOM((2, 2)).fit(scan.cube).weights, rtol=0.01)


def test_a_feature_of_the_last_of_many_scans_gets_a_class(scan):
    flare = scan.cube.data.copy()
    flare[6:11, :25] *= 5
    cubes = [scan.cube] * 9 + [as_cube(flare)]
    assert sf.SpectralSOM((2, 3), training_size=500).fit(cubes).weights[..., 8].max() > 1300


@pytest.mark.parametrize("method", ["batch", "online"])
def test_a_warm_start_adapts_the_nodes_and_keeps_their_numbers(scan, method):
    first = sf.segment_spectra(scan.cube, shape=(2, 2), method=method)
    before, umbra = first.som.weights, scan.regions.data == 3
    later = as_cube(np.where(umbra, 0.8, 1) * scan.cube.data * 2)
    som = first.som.fit(later, warm_start=True)
    expected = np.where(np.arange(1, 5) == first.labels.data[35, 30], 0.8, 1)
    np.testing.assert_allclose((som.weights / before).mean(axis=2).ravel(), expected, atol=0.02)
    np.testing.assert_array_equal(som.predict(later).labels.data, first.labels.data)
    assert first.labels.meta["SOMID"] != som.fingerprint


def test_online_training_follows_its_seed_and_options(scan):
    options = [{}, {}, {"rng": 1}, {"sigma_0": 1}, {"tau_0": 500}, {"eta_0": 0.1}, {"tau_n": 500}]
    prints = [sf.SpectralSOM(method="online", epochs=1, **option).fit(scan.cube).fingerprint for option in options]
    assert prints[0] == prints[1]
    assert len(set(prints)) == len(options) - 1


def test_a_line_fit_is_segmented_and_its_changes_are_taken_as_real(scan):
    fit = sf.fit_line(scan.cube)
    segmentation = sf.segment_spectra(fit, shape=(2, 2))
    assert adjusted_rand_score(scan.regions.data.ravel(), segmentation.labels.data.ravel()) > 0.95
    np.testing.assert_allclose(segmentation.profiles.data[:, 1], segmentation.summary(fit)["width"].value, rtol=1e-5)
    np.testing.assert_array_equal(segmentation.som.predict(fit).brightness, [1, 1, 1])
    with pytest.raises(ValueError, match="trained on a line fit, not a cube"):
        segmentation.som.predict(scan.cube)


def test_maps_are_reprojected_to_the_first(scan):
    turned = scan.width.rotate(30 * u.deg, order=1)
    found = sf.segment_spectra([scan.depth, turned, scan.velocity], shape=(2, 2)).labels
    assert found.wcs.wcs.compare(scan.depth.wcs.wcs, cmp=1)
    valid = found.data > 0
    assert valid.mean() > 0.9
    assert adjusted_rand_score(scan.regions.data[valid], found.data[valid]) > 0.9


def test_each_map_has_its_own_brightness_and_unit(scan):
    def channel(index, wavelength, factor=1):
        smap = sf.make_map(scan.cube.data[index] * factor, scale=SCALE)
        smap.meta.update({"WAVELNTH": wavelength, "WAVEUNIT": "Angstrom"})
        return smap

    def velocity(unit):
        return sf.make_map(scan.velocity.quantity.to(unit) + 10 * u.km / u.s, scale=SCALE)

    first = sf.segment_spectra([channel(0, 171), channel(8, 304), velocity("km/s")])
    later = first.som.predict([channel(0, 171, 2), channel(8, 304, 0.5), velocity("m/s")])
    np.testing.assert_allclose(later.brightness, [2, 0.5, 1000])
    assert np.mean(later.labels.data == first.labels.data) > 0.999
    with pytest.raises(ValueError, match="304 Angstrom in place of 171 Angstrom"):
        first.som.predict([channel(8, 304), channel(0, 171), velocity("km/s")])
    with pytest.raises(ValueError, match="trained on 'km / s'"):
        first.som.predict([channel(0, 171), channel(8, 304), channel(8, 304)])


def test_a_som_is_saved_and_pickled(scan, first, tmp_path):
    first.som.write(tmp_path / "som.fits")
    first.write(tmp_path / "classes.fits")
    for som in (*map(sf.SpectralSOM.read, tmp_path.iterdir()), pickle.loads(pickle.dumps(first.som))):
        assert som.fingerprint == first.som.fingerprint
        np.testing.assert_array_equal(som.predict(scan.cube).labels.data, first.labels.data)
    with pytest.raises(FileExistsError):
        first.som.write(tmp_path / "som.fits")
    with pytest.raises(ValueError, match="SpectralSOM"):
        sf.SpectralSegmentation.read(tmp_path / "som.fits")


def test_numpy_numbers_as_options_are_saved(scan, tmp_path):
    options = {"epochs": np.int64(2), "sigma_0": np.float32(1), "rng": np.random.default_rng(1)}
    som = sf.SpectralSOM(np.array([2, 2]), method="online", **options).fit(scan.cube)
    som.predict(scan.cube).write(tmp_path / "classes.fits")
    assert sf.SpectralSOM.read(tmp_path / "classes.fits").fingerprint == som.fingerprint


def test_the_sweep_gives_scikit_learns_indices_and_auto_its_minimum():
    cube, _ = patches([300] * 6)
    sweep = sf.sweep_lattices(cube, shapes=[(1, 1), (2, 2), (2, 3), (3, 3)])
    assert sweep.best_shape == sf.segment_spectra(cube, shape="auto").som.shape == (2, 3)
    assert np.isnan(sweep.table["silhouette"][0])
    spectra = cube.data.reshape(17, -1).T
    spectra, found = (spectra - spectra.mean(axis=0)) / spectra.std(axis=0), labels(cube, shape=(2, 2)).ravel()
    expected = [index(spectra, found) for index in (davies_bouldin_score, calinski_harabasz_score, silhouette_score)]
    np.testing.assert_allclose(list(sweep.table[1]), [2, 2, 4, *expected], rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"shape": 16},
        {"shape": (0, 4)},
        {"shape": (2.5, 4)},
        {"shape": "best"},
        {"shape": (1000, 1000)},
        {"method": "kmeans"},
        {"epochs": 0},
        {"training_size": 0.5},
        {"sigma_0": 1},
        {"tau_0": -1, "method": "online"},
        {"eta_0": 2, "method": "online"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        sf.SpectralSOM(**options)


def test_misuse_gets_a_remedy(scan, first):
    for cube, remedy in [
        (scan.cube.data, "make_cube"),
        ("a.fits", "read_cube"),
        (scan.depth, "smap"),
        ([scan.cube], "fit"),
    ]:
        with pytest.raises(TypeError, match=remedy):
            sf.segment_spectra(cube)
    with pytest.raises(ValueError, match="not trained"):
        sf.SpectralSOM().predict(scan.cube)
    with pytest.raises(ValueError, match="not trained"):
        sf.SpectralSOM().fit(scan.cube, warm_start=True)
    with pytest.raises(ValueError, match="empty"):
        sf.SpectralSOM().fit([])
    with pytest.raises(ValueError, match="brightness=0"):
        first.som.predict(scan.cube, brightness=0)
    with pytest.raises(ValueError, match="shapes"):
        sf.sweep_lattices(scan.cube, shapes=(4, 4))
