import os
import shutil
from pathlib import Path

import astropy.units as u
import matplotlib as mpl
import numpy as np
import pytest
import sunpy.map
from astropy.table import QTable
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import sunkit_fibril as sf
from sunkit_fibril.batch import task

SHIPPED = sorted((Path(sf.__file__).parent / "data" / "weights").glob("*.safetensors"))


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def velocity(path):
    return sf.LineFit.read(path).velocity.data


def test_results_equal_the_library_call_and_open_in_sunpy(write_frame, tmp_path):
    source = write_frame("in/frame.fits")
    report = sf.trace_files(source, tmp_path / "out", samples=5)
    expected = sf.trace_fibrils(sf.read_map(source), samples=5)
    assert len(expected.catalog) > 0
    assert_array_equal(sf.FibrilTracing.read(report.results[source]).labels.data, expected.labels.data)
    assert len(sunpy.map.Map(report.results[source])) > 5


def test_bad_files_do_not_stop_the_rest(write_scan, tmp_path):
    good = [write_scan("in/a.fits"), write_scan("in/c.fits")]
    (tmp_path / "in/b.fits").write_bytes(good[0].read_bytes()[:9000])
    report = sf.fit_files([tmp_path / "in", tmp_path / "missing.fits"], tmp_path / "out")
    assert list(report.results) == good
    assert "truncated" in report.failures[tmp_path / "in/b.fits"]
    assert "does not exist" in report.failures[tmp_path / "missing.fits"]
    assert listing(tmp_path / "out") == ["a.lines.fits", "c.lines.fits"]


def test_a_rerun_keeps_results_and_adds_what_is_missing(write_scan, tmp_path):
    first = write_scan("in/a.fits")
    target = sf.fit_files(first, tmp_path / "out").results[first]
    before = target.stat()
    # Neither a moved input nor a default that is spelt out changes the result.
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    report = sf.fit_files(moved, tmp_path / "out", polarity="auto", plot=True)
    assert report.kept == [moved / "a.fits"]
    assert (target.stat().st_ino, target.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert (tmp_path / "out/a.lines.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("change", ["input", "options", "method"])
def test_an_outdated_result_is_made_anew_and_set_aside(write_scan, tmp_path, monkeypatch, change):
    source = write_scan("a.fits")
    target = sf.fit_files(source, tmp_path / "out").results[source]
    earlier = target.read_bytes()
    (tmp_path / "out/a.lines.png").write_text("the earlier picture")
    options = {"rest_wavelength": 6562.83 * u.AA} if change == "options" else {}
    if change == "input":
        times = source.stat()
        write_scan("a.fits", seed=1)
        os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))
    if change == "method":
        monkeypatch.setitem(task.METHOD_VERSIONS, "lines", 1000)

    report = sf.fit_files(source, tmp_path / "out", **options)
    assert not report.kept
    assert report.set_aside[source].read_bytes() == earlier
    assert listing(tmp_path / "out") == ["a.lines.fits", "a.lines.fits.old1", "a.lines.png.old1"]
    assert_array_equal(velocity(target), sf.fit_line(sf.read_cube(source), **options).velocity.data)


def test_a_model_counts_by_its_content(write_frame, tmp_path):
    source = write_frame("a.fits")
    first, second = (Path(shutil.copy(SHIPPED[0], tmp_path / name)) for name in ("1.safetensors", "2.safetensors"))
    assert sf.trace_files(source, tmp_path, model=first, samples=2).results
    assert sf.trace_files(source, tmp_path, model=second, samples=2).kept == [source]
    second.write_bytes(second.read_bytes()[:1000])
    assert list(sf.trace_files(source, tmp_path, model=second, samples=2).failures) == [source]


@pytest.mark.parametrize("occupant", ["foreign", "another input's"])
def test_other_files_are_replaced_only_when_asked(write_scan, tmp_path, occupant):
    source, other = write_scan("monday/a.fits"), write_scan("tuesday/a.fits", seed=1)
    target = sf.fit_files(other if occupant == "another input's" else source, tmp_path / "out").results.popitem()[1]
    content = {"foreign": b"my notes"}.get(occupant, target.read_bytes())
    target.write_bytes(content)
    assert "overwrite=True" in sf.fit_files(source, tmp_path / "out").failures[source]
    assert target.read_bytes() == content

    assert not sf.fit_files(source, tmp_path / "out", overwrite=True).failures
    assert_array_equal(velocity(target), sf.fit_line(sf.read_cube(source)).velocity.data)
    assert listing(tmp_path / "out") == ["a.lines.fits"]


def test_a_full_disk_leaves_the_earlier_result_and_the_rerun_completes(write_scan, tmp_path):
    resource = pytest.importorskip("resource")
    source = write_scan("a.fits")
    target = sf.fit_files(source, tmp_path / "out").results[source]
    earlier = target.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The second limit is met by the stamp, after the result itself has been written.
    for room in (len(earlier) // 2, len(earlier) - 100):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            report = sf.fit_files(source, tmp_path / "out", overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert report.failures[source].startswith(f"Could not write {str(target)!r}: ")
        assert listing(tmp_path / "out") == ["a.lines.fits"]
        assert target.read_bytes() == earlier
    assert not sf.fit_files(source, tmp_path / "out", overwrite=True).failures


def test_one_som_serves_all_scans_despite_odd_ones(write_scan, tmp_path):
    odd = write_scan("in/0.fits", wavelengths=np.linspace(8540, 8544, 17) * u.AA)
    broken = tmp_path / "in/1.fits"
    broken.write_text("not FITS")
    good = [write_scan(f"in/{number}.fits", seed=number) for number in (2, 3)]
    report = sf.segment_files(tmp_path / "in", tmp_path / "out", shape=(2, 2))
    assert list(report.failures) == [odd, broken]
    assert "wavelengths" in report.failures[odd]
    som = sf.SpectralSOM((2, 2)).fit([sf.read_cube(path) for path in good])
    for source in good:
        stored = sf.SpectralSegmentation.read(report.results[source])
        assert_array_equal(stored.labels.data, som.predict(sf.read_cube(source)).labels.data)

    assert sf.segment_files(good, tmp_path / "out", som=report.results[good[0]]).kept == good
    assert list(sf.segment_files(good[:1], tmp_path / "out", shape=(2, 2)).set_aside) == good[:1]


def test_mistakes_in_the_call_are_raised_before_any_work(write_scan, tmp_path):
    source = write_scan("a.fits")
    with pytest.raises(TypeError, match="no option 'windows'"):
        sf.fit_files(source, tmp_path / "out", windows=1)
    with pytest.raises(TypeError, match="scheduler is 4"):
        sf.fit_files(source, tmp_path / "out", scheduler=4)
    with pytest.raises(ValueError, match="workers is 0"):
        sf.fit_files(source, tmp_path / "out", workers=0)
    with pytest.raises(ValueError, match="shape would have no effect"):
        sf.segment_files(source, tmp_path / "out", som="som.fits", shape=(2, 2))
    with pytest.raises(ValueError, match="None of the 2 inputs"):
        sf.segment_files([tmp_path / "x.fits", tmp_path / "y.fits"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("damage", ["data", "header", "stamp", "start of stamp", "cut short", "empty"])
def test_a_damaged_result_is_made_again(write_scan, tmp_path, damage):
    source = write_scan("a.fits")
    target = sf.fit_files(source, tmp_path / "out").results[source]
    whole = target.read_bytes()
    content = bytearray(whole)
    places = {"header": b"SFKIND", "stamp": b"BATCH", "start of stamp": b"XTENSION"}
    content[whole.rindex(places[damage]) if damage in places else 9000] ^= 1
    target.write_bytes({"cut short": whole[:-5000], "empty": b""}.get(damage, content))
    report = sf.fit_files(source, tmp_path / "out")
    assert list(report.set_aside) == [source]
    assert target.read_bytes() == whole


@pytest.mark.parametrize("rival", ["the same", "another input"])
def test_a_run_that_another_overtakes_takes_nothing_from_it(write_scan, tmp_path, monkeypatch, rival):
    source = write_scan("monday/a.fits")
    other = source if rival == "the same" else write_scan("tuesday/a.fits", seed=1)
    reports, append_stamp = [], task.append_stamp

    def overtaken(*arguments):
        monkeypatch.undo()
        reports.append(sf.fit_files(other, tmp_path / "out"))
        append_stamp(*arguments)

    monkeypatch.setattr(task, "append_stamp", overtaken)
    report = sf.fit_files(source, tmp_path / "out")
    assert bool(report.failures) == (rival == "another input")
    assert listing(tmp_path / "out") == ["a.lines.fits"]
    assert_array_equal(velocity(reports[0].results[other]), sf.fit_line(sf.read_cube(other)).velocity.data)


def test_results_and_their_pictures_are_never_inputs(write_frame, tmp_path, monkeypatch):
    source = write_frame("x.fits")
    monkeypatch.setattr(mpl, "use", None)
    sf.trace_files(source, tmp_path, method="threshold", plot=True)
    for suffix in ("fits", "png"):
        shutil.copy(tmp_path / f"x.fibrils.{suffix}", tmp_path / f"renamed.{suffix}")
    sf.FibrilTracing.read(tmp_path / "renamed.fits").write(tmp_path / "zipped.fits.gz")
    for inputs in (tmp_path, sorted(tmp_path.iterdir())):
        report = sf.trace_files(inputs, tmp_path, method="threshold")
        assert (list(report.results), report.kept, report.failures) == ([source], [source], {})
    with pytest.raises(ValueError, match="Every input is a result"):
        sf.trace_files(tmp_path / "renamed.fits", tmp_path)


def test_a_tracing_is_stored_without_its_image_or_as_a_catalog(write_frame, tmp_path):
    source, out = write_frame("a.fits"), tmp_path / "out"
    whole = sf.trace_fibrils(sf.read_map(source), method="threshold")
    for contents in ("no-image", "catalog"):
        sf.trace_files(source, out, method="threshold", contents=contents)
        report = sf.trace_files(source, out, method="threshold", contents=contents)
        assert report.kept == [source]
        assert report.summary()["fibrils"][0] == len(whole) > 1
    catalog = QTable.read(out / "a.catalog.fits")
    assert (catalog["length"] == whole.catalog["length"]).all()

    bare = sf.FibrilTracing.read(out / "a.fibrils.fits")
    assert np.isnan(bare.image.data).all()
    assert_array_equal(bare[1:].labels.data, whole[1:].labels.data)
    assert bare.plot(figure=Figure()).axes
    longest = bare.catalog[bare.catalog["length"].argmax()]
    for use in (lambda: bare.split(longest["label"], longest["position"]), lambda: sf.trace_fibrils(bare.image)):
        with pytest.raises(ValueError, match="image, which was left out"):
            use()
    assert list(sf.trace_files(source, out, method="threshold").set_aside) == [source]


def test_a_name_that_is_too_long_fails_alone_on_every_run(write_frame, tmp_path):
    long, good = write_frame("in/" + "a" * 243 + ".fits"), write_frame("in/b.fits")
    impossible = tmp_path / ("c" * 300)
    for _ in range(2):
        report = sf.trace_files([long, impossible, good], tmp_path, method="threshold")
        assert (list(report.failures), list(report.results)) == ([long, impossible], [good])
        assert "too long" in report.failures[long]


def test_a_rerun_opens_no_result_that_is_untouched(write_scan, tmp_path, monkeypatch):
    source = write_scan("a.fits")
    sf.fit_files(source, tmp_path / "out")
    monkeypatch.delattr(task, "is_damaged_result")
    assert sf.fit_files(source, tmp_path / "out").kept == [source]
