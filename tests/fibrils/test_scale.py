"""The scale at which fibrils are traced, and what a tracing says of their extent."""

from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest

import sunkit_fibril as sf
from sunkit_fibril.fibrils import trace


@pytest.mark.parametrize("min_width", [0.15, 0.25, 0.4] * u.arcsec)
def test_min_width_sets_the_scale_of_the_tracing_and_of_its_edits(trace_array, ridge, min_width):
    image = 1 - 0.3 * ridge((80, 96), [10, 85], [20, 60], 6) + np.random.default_rng(0).normal(0, 0.003, (80, 96))
    tracing = trace_array(image, min_width=min_width.to(u.deg))
    assert u.isclose(tracing.min_width, min_width)
    assert tracing.catalog["width"].value == pytest.approx([0.6], rel=0.1)
    for each in (tracing, tracing.split(1, at=tracing.catalog["position"][0])):
        assert u.isclose(each.points["distance"][1], min_width / 2.5, rtol=0.05)


@pytest.mark.parametrize(
    ("min_width", "words"), [(0.05, "give 0.1 arcsec or more"), (5, "smaller min_width"), (-1, "min_width")]
)
def test_an_impossible_min_width_is_refused(scene, min_width, words):
    with pytest.raises(ValueError, match=words):
        sf.trace_fibrils(scene.image, min_width=min_width * u.arcsec)


def test_a_batch_has_one_scale_for_each_pixel_size_and_keeps_it_when_it_grows(tmp_path, monkeypatch):
    # Each image asks for a scale of its own, which its first pixel gives.
    monkeypatch.setattr(trace, "natural_min_width", lambda smap, options: 2.5 * smap.data[0, 0] * u.arcsec)

    def widths_after_adding(images):
        for name, (scale, wanted) in images.items():
            data = wanted + np.pad(np.random.default_rng(0).normal(0, 0.01, (46, 46)), 1)
            sf.make_map(data, scale=scale * u.arcsec / u.pix).save(tmp_path / f"{name}.fits")
        report = sf.trace_files(tmp_path, tmp_path / "out", method="threshold")
        assert len(report.results) - len(report.kept) == len(images)
        return [sf.FibrilTracing.read(path).min_width.value / 2.5 for path in report.results.values()]

    first = {"b": (0.1, 0.1), "c": (0.1, 0.2), "d": (0.1, 0.12), "e": (0.5, 0.6)}
    assert widths_after_adding(first) == pytest.approx([0.12, 0.12, 0.12, 0.6])
    assert widths_after_adding({"a": (0.1, 0.25)}) == pytest.approx([0.12, 0.12, 0.12, 0.12, 0.6])


def test_errors_of_extent_survive_every_edit_and_the_file(tracing, tmp_path):
    one = tracing[tracing.catalog["length"].argmax()]
    catalog, points, label = one.catalog.copy(), one.points.copy(), one.catalog["label"][0]
    links = np.full(len(points), 0.9)
    links[len(points) // 4] = 0.55
    catalog["length_error"], points["link_probability"] = [0.3] * u.arcsec, links * u.one
    one = replace(one, catalog=catalog, points=points)
    halves = one.split(label, at=catalog["position"][0])
    assert halves.catalog["length_error"].value == pytest.approx([0.3, 0.3])
    whole = halves.join(halves.catalog["label"])
    assert whole.catalog["length_error"].value == pytest.approx([0.3 * np.sqrt(2)])
    middle = u.Quantity([points[axis][len(points) // 4] for axis in "xy"])
    cut = one.submap(middle - 12 * u.pix, top_right=middle + 12 * u.pix)
    cut.write(tmp_path / "cut.fits")
    for each in (halves, whole, cut, sf.FibrilTracing.read(tmp_path / "cut.fits")):
        assert each.points["link_probability"].min().value == pytest.approx(0.55)
        assert (each.min_width, each.cleaning) == (tracing.min_width, tracing.cleaning)
    drawn = one[:0].add(one.curve(label))
    assert (drawn.points["link_probability"] == 1).all()
    assert drawn.catalog["length_error"][0] == 0


def test_a_join_by_the_user_is_certain(trace_array, ridge):
    depth = ridge((48, 128), [10, 50], [20, 22]) + ridge((48, 128), [70, 118], [23, 25])
    tracing = trace_array(1 - 0.3 * depth + np.random.default_rng(0).normal(0, 0.01, depth.shape), method="fibrilnet")
    points = tracing.join([1, 2]).points
    on_bridge = np.abs(points["x"].value - 60) < 6
    assert (points["link_probability"][on_bridge] == 1).all()
    assert np.isnan(points["link_probability"][np.abs(points["x"].value - 60) > 15]).all()


def test_cleaning_is_counted_and_can_be_turned_off(scene, trace_array):
    image = scene.image.data[:96, :96].copy()
    assert trace_array(image, method="threshold").cleaning == {"dropped": 0, "mended": 0, "levelled": 0}
    image[:, :4], image[50, 50] = -32768, 1e6
    assert trace_array(image, method="threshold").cleaning == {"dropped": 4 * 96, "mended": 1, "levelled": 0}
    assert not any(trace_array(image, method="threshold", clean=False).cleaning.values())
