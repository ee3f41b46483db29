import os
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

import sunkit_fibril as sf
from sunkit_fibril.batch.naming import picture_path, plan_results
from sunkit_fibril.io.suffixes import IMAGE_SUFFIXES


def names(inputs, output):
    plan = plan_results(inputs, output, "fibrils", IMAGE_SUFFIXES)
    return [target.relative_to(output).as_posix() for target in plan.values()]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (["a/x.fits", "a/y.FTS.GZ", "a/z.1.fits.fz"], ["x", "y", "z.1"]),
        (["a/x.fits", "b/x.fits", "b/y.fits"], ["a/x", "b/x", "y"]),
        (["a/raw/x.fits", "b/raw/x.fits"], ["a/raw/x", "b/raw/x"]),
        (["a/x.fits", "a/x.png"], ["x.fits", "x.png"]),
        (["a/x.fits", "b/../a/x.fits"], ["x"]),
        (["a/Hα scan"], ["Hα scan"]),  # noqa: RUF001
    ],
)
def test_results_are_named_after_inputs(tmp_path, inputs, expected):
    assert names([tmp_path / name for name in inputs], tmp_path) == [f"{name}.fibrils.fits" for name in expected]


@given(
    st.sets(
        st.lists(st.sampled_from(["a", "b", "a.fits", "a.png", "a.fits.png"]), min_size=1, max_size=3).map(tuple),
        min_size=1,
    )
)
def test_no_two_inputs_share_a_result(paths):
    root = Path("/no/such/folder").absolute()
    found = names([root.joinpath(*parts) for parts in paths], root / "out")
    assert len(set(found)) == len(paths)


def test_folders_are_searched_for_inputs_alone(tmp_path):
    for name in [
        "b.fits",
        "a.JPG",
        "day/c.fits",
        "notes.txt",
        "._b.fits",
        ".git/d.png",
        "b.fibrils.fits",
        "b.lines.png",
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    # Windows lets only administrators make links.
    if sys.platform != "win32":
        (tmp_path / "day" / "loop").symlink_to(tmp_path)
    assert names(tmp_path, tmp_path) == ["a.fibrils.fits", "b.fibrils.fits", "day/c.fibrils.fits"]


def test_one_input_may_name_its_result(tmp_path):
    assert plan_results(tmp_path / "a.png", tmp_path / "a.fits", "fibrils", ()) == {
        tmp_path / "a.png": tmp_path / "a.fits"
    }
    assert picture_path(tmp_path / "a.fits", "fibrils") == tmp_path / "a.fibrils.png"
    assert picture_path(tmp_path / "a.fibrils.fits", "fibrils") == tmp_path / "a.fibrils.png"


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        ([], "out", "inputs is empty"),
        (["."], "out", "holds no input"),
        ([3], "out", "holds a int"),
        (["a.fits", "b.fits"], "out.fits", "2 inputs"),
        (["a.fits"], "a.fits", "the input itself"),
        (["a.fits"], "out.fits.gz", "plain FITS"),
        (["a.fits"], "out.png", "plain FITS"),
        (["a.fits"], "notes.txt", "is a file"),
    ],
)
def test_impossible_plans_are_refused(tmp_path, monkeypatch, inputs, output, message):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").touch()
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        plan_results(inputs, output, "fibrils", IMAGE_SUFFIXES)


@pytest.mark.parametrize("inputs", [["a/x.fits", "b/X.fits"], ["a/x.fits", "a/X.fits"], ["a/x.fits", "A/x.fits"]])
def test_results_differ_in_more_than_case(tmp_path, inputs):
    assert len({name.lower() for name in names([tmp_path / name for name in inputs], tmp_path)}) == 2


@pytest.mark.parametrize(("alias", "output"), [("b.fits", "b.fits"), ("a.fibrils.fits", ".")])
def test_another_name_of_the_input_is_no_output(tmp_path, alias, output):
    # A hard link is a second name that resolve() does not see, as another case is on macOS.
    (tmp_path / "a.fits").touch()
    (tmp_path / alias).hardlink_to(tmp_path / "a.fits")
    with pytest.raises(ValueError, match="the input itself"):
        names(tmp_path / "a.fits", tmp_path / output)


def test_another_case_of_the_input_is_no_output_on_a_drive_without_file_numbers(tmp_path, monkeypatch):
    (tmp_path / "A.fits").touch()
    stat = Path.stat

    def as_on_such_a_drive(path, **options):
        status = stat(path.with_name("A.fits") if path.name == "a.fits" else path, **options)
        return os.stat_result((status.st_mode, 0, *status[2:]))

    monkeypatch.setattr(Path, "stat", as_on_such_a_drive)
    with pytest.raises(ValueError, match="the input itself"):
        names(tmp_path / "A.fits", tmp_path / "a.fits")


def test_a_frame_and_a_file_never_share_a_result(tmp_path):
    for name, shape in (("a.fits", (2, 8, 8)), ("A.0001.fits", (8, 8))):
        fits.writeto(tmp_path / name, np.ones(shape))
    with pytest.raises(ValueError, match="would share a result"):
        sf.trace_files(tmp_path, tmp_path, overwrite=True)
