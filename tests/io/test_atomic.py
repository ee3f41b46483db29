import errno
import subprocess
import sys

import pytest

from sunkit_fibril.io.atomic import atomic_write, locked


def write(path, text, *, overwrite=False, then=lambda: None):
    with atomic_write(path, overwrite=overwrite) as temporary:
        temporary.write_text(text)
        then()


def test_a_file_is_replaced_only_when_asked(tmp_path):
    path = tmp_path / ("n" * 250 + ".fits")
    write(path, "old")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(path, "new")
    assert path.read_text() == "old"
    write(path, "new", overwrite=True)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["new"]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(FileExistsError):
        write(tmp_path / "a", "mine", then=lambda: (tmp_path / "a").write_text("theirs"))
    assert [each.read_text() for each in tmp_path.iterdir()] == ["theirs"]


def test_a_full_disk_leaves_the_old_file_alone(tmp_path):
    def fill():
        raise OSError(errno.ENOSPC, "No space left on device")

    write(tmp_path / "a.fits", "old")
    with pytest.raises(OSError, match=r"a\.fits.*No space") as caught:
        write(tmp_path / "a.fits", "ne", overwrite=True, then=fill)
    assert caught.value.errno == errno.ENOSPC
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_killed_writer_leaves_the_old_file_and_the_next_one_tidies_up(tmp_path):
    path = tmp_path / "a.fits"
    write(path, "old")
    script = (
        "import os, sys; from sunkit_fibril.io.atomic import atomic_write\n"
        "with atomic_write(sys.argv[1], overwrite=True) as temporary: temporary.write_text('ne'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    assert path.read_text() == "old"
    write(path, "new", overwrite=True)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["new"]


def test_bad_destinations(tmp_path):
    with pytest.raises(FileNotFoundError, match="folder"):
        write(tmp_path / "absent" / "a", "")
    with pytest.raises(IsADirectoryError, match="folder"):
        write(tmp_path, "", overwrite=True)


def test_a_draft_is_written_in_place_so_a_file_can_be_built_in_steps(tmp_path):
    with atomic_write(tmp_path / "result.fits.gz", overwrite=False, keep_suffix=False) as draft:
        with atomic_write(draft, overwrite=False) as inner:
            inner.write_text("first")
            assert list(tmp_path.iterdir()) == [draft]
        draft.write_text(draft.read_text() + " second")
        assert draft.suffix != ".gz"
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"result.fits.gz": "first second"}


def test_a_writer_leaves_the_draft_of_a_living_one_alone(tmp_path):
    path = tmp_path / "a"
    write(path, "slow", overwrite=True, then=lambda: write(path, "quick"))
    assert [each.read_text() for each in tmp_path.iterdir()] == ["slow"]


def test_the_lock_of_a_killed_writer_is_taken_over(tmp_path, monkeypatch):
    monkeypatch.setattr("sunkit_fibril.io.atomic._LOCK_SECONDS", 0.05)
    with locked(tmp_path / "a"):
        write(tmp_path / "a", "new")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["new"]


def test_only_the_drafts_of_dead_writers_of_the_same_file_are_removed(tmp_path, monkeypatch):
    drafts = []
    for name in ("a.fits", "b.fits"):
        with atomic_write(tmp_path / name, overwrite=False) as draft:
            draft.touch()
        drafts.append(draft)
        draft.touch()
    monkeypatch.setattr("psutil.pid_exists", lambda _: False)
    with atomic_write(tmp_path / "a.fits", overwrite=True) as draft:
        draft.touch()
    assert [draft.exists() for draft in drafts] == [False, True]
