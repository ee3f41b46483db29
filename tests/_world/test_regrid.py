from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril._utils.angles import axial_difference
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import kind_of
from sunkit_fibril._world.regrid import MapKind, combine

SCENE = sf.data.simulate_fibrils(shape=(160, 160), layout="separate", count=3)
GRID = SkyGrid.from_map(SCENE.image)
COARSE = SCENE.image.resample([40, 40] * u.pix).rotate(20 * u.deg).wcs
CHANGES = {
    "rotate": lambda smap: smap.rotate(30 * u.deg),
    "rotate, cubic": lambda smap: smap.rotate(30 * u.deg, order=3),
    "shrink": lambda smap: smap.resample([40, 40] * u.pix),
    "enlarge": lambda smap: smap.resample([250, 250] * u.pix),
    "bin": lambda smap: smap.superpixel([4, 2] * u.pix, [1, 0] * u.pix),
    "reproject": lambda smap: smap.reproject_to(COARSE),
}
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def result(data, name, unit=None):
    return GRID.to_map(data, name="A title", kind=MapKind.from_title(name), unit=unit, cmap="gray", provenance={})


@each_change
def test_lines_stay_whole_with_their_angles(change):
    labels, orientation = change(SCENE.labels), change(SCENE.orientation)
    assert np.array_equal(labels.data > 0, np.isfinite(orientation.data))
    for label in (1, 2, 3):
        assert ndimage.label(ndimage.binary_dilation(labels.data == label), np.ones((3, 3)))[1] == 1
        before, after = SCENE.orientation.data[SCENE.labels.data == label], orientation.data[labels.data == label]
        means = (sf.analysis.axial_mean(angles * u.deg).value for angles in (before, after))
        assert abs(axial_difference(*means)) < 3


@each_change
@pytest.mark.parametrize(("name", "pair", "mean"), [("Dense orientation", (179, 1), 0), ("Shear", (89, -89), 90)])
def test_angles_are_averaged_across_their_wrap(change, name, pair, mean):
    angles = change(result(np.resize(np.float32(pair), GRID.shape), name, u.deg)).data
    angles = angles[np.isfinite(angles)]
    assert np.abs(axial_difference(angles, mean)).max() < 2
    assert (
        (angles > -90).all() & (angles <= 90).all() if name == "Shear" else (angles >= 0).all() & (angles < 180).all()
    )


@each_change
def test_failed_pixels_do_not_spread_and_padding_is_no_good_fit(change):
    failed = np.random.default_rng(0).random(GRID.shape) < 0.2
    velocity = change(result(np.where(failed, np.nan, 3.0), "Velocity", u.km / u.s))
    status = change(result(32 * failed.astype(np.int16), "Status"))
    assert velocity.unit == u.km / u.s
    assert np.allclose(velocity.data[status.data == 0], 3)
    assert np.allclose(velocity.data[np.isfinite(velocity.data)], 3)
    assert (status.data == 0).any()
    assert set(status.data.flat) <= {0, sf.FitStatus.MASKED, 32}


def test_a_saved_map_is_still_known_for_what_it_is(tmp_path):
    SCENE.orientation.save(tmp_path / "a.fits")
    saved = sunpy.map.Map(tmp_path / "a.fits", memmap=False)
    assert np.array_equal(saved.rotate(9 * u.deg).data, SCENE.orientation.rotate(9 * u.deg).data, equal_nan=True)


def test_what_the_user_asks_for_is_done():
    mask = result(SCENE.labels.data > 0, "Fibril centre lines")
    assert mask.superpixel([2, 2] * u.pix, func=np.sum).data.sum() == mask.data.sum()
    assert np.isnan(mask.rotate(30 * u.deg, missing=np.nan).data[0, 0])
    assert 0 < np.nanmedian(np.unique(mask.rotate(30 * u.deg, order=1).data)) < 1
    assert SCENE.image.superpixel([2, 2] * u.pix).data.sum() == pytest.approx(SCENE.image.data.sum(), 1e-5)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1))
def test_each_pixel_gets_its_commonest_class(votes):
    pixels, classes = np.transpose(votes)
    image = combine(classes, pixels, (2, 2), MapKind.CLASSES).ravel()
    assert list(image) == [np.bincount(classes[pixels == pixel], minlength=1).argmax() for pixel in range(4)]


def test_a_mask_lets_the_image_show():
    pictures = []
    for layers in ([SCENE.image], [SCENE.image, result(SCENE.labels.data > 0, "Fibril centre lines")]):
        canvas = FigureCanvasAgg(Figure())
        axes = canvas.figure.add_subplot(projection=SCENE.image)
        for smap in layers:
            smap.plot(axes=axes, title=False)
        canvas.draw()
        pictures.append(np.array(canvas.buffer_rgba()))
    assert 0 < (pictures[0] != pictures[1]).any(axis=2).mean() < 0.03


@pytest.mark.parametrize("stored", [False, True], ids=["new", "stored without the card"])
@pytest.mark.parametrize("name", ["orientation", "labels", "image"])
def test_a_title_changes_nothing(name, stored):
    path = Path(__file__).parents[1] / "io" / "version_2" / "tracing.fits"
    original = getattr(sf.FibrilTracing.read(path) if stored else SCENE, name)
    retitled = sunpy.map.Map(original.data, original.meta.copy())
    retitled.meta["btype"] = "Shear"
    assert kind_of(retitled).name == {"orientation": "ORIENTATION", "labels": "LINES", "image": "IMAGE"}[name]
    np.testing.assert_array_equal(CHANGES["bin"](retitled).data, CHANGES["bin"](original).data)


@each_change
def test_a_good_status_goes_with_a_value_where_no_pixel_failed(change):
    velocity = change(result(np.full(GRID.shape, 3.0), "Velocity", u.km / u.s)).data
    status = change(result(np.zeros(GRID.shape, np.int16), "Status")).data
    np.testing.assert_allclose(velocity, np.where(status == 0, 3, np.nan))


def test_labels_are_not_blended_even_if_a_smooth_method_is_asked_for():
    classes = result(np.resize(np.int16([2, 9]), GRID.shape), "Classes")
    for changed in (
        classes.rotate(30 * u.deg, order=1),
        classes.resample([77, 77] * u.pix, method="linear"),
        classes.reproject_to(COARSE, order="bicubic"),
        classes.reproject_to(COARSE, algorithm="adaptive"),
    ):
        assert {2, 9} & set(changed.data.flat)
        assert set(changed.data.flat) <= {0, 2, 9}
