import asyncio
import gc
import threading
from functools import partial
from pathlib import Path
from urllib.error import URLError

import aioftp
import astropy.units as u
import numpy as np
import pytest
from sunpy.net import Fido
from sunpy.net import attrs as a
from sunpy.net.dataretriever import GONGClient
from sunpy.net.vso import VSOClient

import sunkit_fibril as sf
from sunkit_fibril.net import GONGHalphaClient, KSOHalphaClient, Site, _listing, fetch_sharpest, search_nearest

GONG, KSO = a.Instrument("GONG-Halpha"), a.Instrument("KSO-Halpha")
OURS = (GONGHalphaClient, KSOHalphaClient)

# Fido's downloader never closes its event loop.
pytestmark = pytest.mark.filterwarnings("ignore:unclosed (event loop|<socket):ResourceWarning")


@pytest.fixture
def fetch():
    yield partial(Fido.fetch, progress=False)
    gc.collect()


def add_gong(archive, *stems, content=b"frame" * 100):
    paths = [f"/HA/haf/{stem[:6]}/{stem[:8]}/{stem}h.fits.fz" for stem in stems]
    archive.files.update(dict.fromkeys(paths, content))
    return paths


def kso_path(stamp):
    return f"/halpha3a/{stamp[:4]}/{stamp[:8]}/processed/kanz_halph_fi_{stamp}.fts.gz"


def names(table):
    return [url.rpartition("/")[2] for url in table["url"]]


def failure(*query):
    """Return the error of a search, which Fido raises in sunpy 7.0 and reports with its results in 8."""
    try:
        return Fido.search(*query).errors[0]
    except (ConnectionError, ValueError) as error:
        return error


def stems(table):
    return [name.removesuffix("h.fits.fz") for name in names(table)]


def test_a_range_crosses_midnight_a_months_end_and_a_missing_day(archive):
    inside = ["20240228235900L", "20240228235920M", "20240301000000L"]
    add_gong(archive, "20240228235859L", *inside[::-1], "20240301000001B")
    (found,) = Fido.search(a.Time("2024-02-28 23:59:00", "2024-03-01 00:00:00"), GONG)
    assert stems(found) == inside
    assert list(found["Site"]) == ["Learmonth", "Mauna Loa", "Learmonth"]
    assert found["Start Time"][1].isot == "2024-02-28T23:59:20.000"
    assert "/HA/haf/202402/20240229/" in archive.asked


def test_unrelated_and_repeated_links_are_passed_over(archive):
    (path,) = add_gong(archive, "20240216000002B")
    archive.links = ["", "../", "?C=N;O=D", path, "20240216000102Bh.jpg", "20240216000102Bh.fits.fz.md5"]
    archive.links += ["x20240216000102Bh.fits.fz", "20240216996102Bh.fits.fz", "old/20240216000102Bh.fits.fz"]
    archive.links += ["/elsewhere/20240216000102Bh.fits.fz"]
    assert stems(Fido.search(a.Time("2024-02-16", "2024-02-17"), GONG)[0]) == ["20240216000002B"]


def test_sites(archive):
    add_gong(archive, "20240216000002B", "20240216000022M", "20240216000042L", "20240216000052Z")
    day = a.Time("2024-02-16", "2024-02-16 01:00")
    assert stems(Fido.search(day, GONG, Site("mauna loa"))[0]) == ["20240216000022M"]
    assert [stems(table) for table in Fido.search(day, GONG, Site("B") | Site("Z"))] == [
        ["20240216000002B"],
        ["20240216000052Z"],
    ]
    with pytest.raises(ValueError, match="'Graz' is not one of GONG's"):
        Site("Graz")


def test_sample_keeps_the_first_frame_of_each_interval(archive):
    add_gong(archive, *(f"2024021600{minute:02d}{2 - minute % 3:02d}B" for minute in range(30)))
    hour = a.Time("2024-02-16", "2024-02-16 01:00")
    assert [stem[10:12] for stem in stems(Fido.search(hour, GONG, a.Sample(10 * u.min))[0])] == ["00", "10", "20"]
    assert "above zero" in str(failure(hour, GONG, a.Sample(0 * u.s)))


def test_nothing_found_is_an_empty_table(archive, fetch, tmp_path):
    add_gong(archive, "20230101000000B")
    archive.files[kso_path("20230101_080000")] = b"frame"
    found = Fido.search(a.Time("2024-02-16", "2024-02-17"), GONG | KSO)
    assert found.file_num == 0
    assert len(fetch(found, path=tmp_path)) == 0


@pytest.mark.parametrize("status", [403, 500, 503])
def test_a_server_error_is_not_taken_for_a_missing_day(archive, status):
    add_gong(archive, "20240216000002B", "20240217000002B")
    archive.broken["/HA/haf/202402/20240217/"] = status
    assert f"20240217/: HTTP Error {status}" in str(failure(a.Time("2024-02-16", "2024-02-18"), GONG))


def test_a_cut_off_listing_is_an_error(archive):
    add_gong(archive, "20240216000002B", "20240216000102B")
    archive.cut.add("/HA/haf/202402/20240216/")
    assert "Could not list" in str(failure(a.Time("2024-02-16", "2024-02-16 01:00"), GONG))


def test_a_cut_off_download_leaves_no_file_and_can_be_retried(archive, fetch, tmp_path):
    whole, cut = add_gong(archive, "20240216000002B", "20240216000102B")
    archive.cut.add(cut)
    files = fetch(Fido.search(a.Time("2024-02-16", "2024-02-16 01:00"), GONG), path=tmp_path)
    assert len(files.errors) == 1
    assert [path.name for path in tmp_path.iterdir()] == [Path(whole).name]
    archive.cut.clear()
    files = fetch(files)
    assert not files.errors
    assert [Path(path).read_bytes() for path in files] == [archive.files[cut]] * 2


def test_fetched_files_open(archive, gong_file, kso_file, fetch, tmp_path):
    data = np.arange(64 * 64, dtype=np.int16).reshape(64, 64)
    add_gong(archive, "20200606180000B", content=gong_file(data).read_bytes())
    archive.files[kso_path("20200606_180000")] = kso_file(data).read_bytes()
    found = Fido.search(a.Time("2020-06-06", "2020-06-06 23:00"), GONG | KSO)
    files = fetch(found, path=tmp_path / "{instrument}" / "{file}")
    assert {Path(path).parent.name.lower().replace("_", "-") for path in files} == {"gong-halpha", "kso-halpha"}
    for path in files:
        np.testing.assert_array_equal(sf.read_map(path).data, data)


def test_kso_falls_back_on_its_yearly_directories_day_by_day(archive):
    paths = [
        kso_path("20161231_080000"),
        "/halpha3s/FITS/arch/2017/kanz_halph_fi_20170101_080000.fts.gz",
        "/halpha2k/recent/2017/kanz_halph_fr_20170102_080000.fts.gz",
    ]
    others = [paths[0].replace("_fi_", "_fc_"), "/halpha2k/recent/2016/kanz_halph_fr_20161231_090000.fts.gz"]
    archive.files.update(dict.fromkeys(paths + others, b"frame"))
    assert names(Fido.search(a.Time("2016-12-31", "2017-01-03"), KSO)[0]) == [Path(path).name for path in paths]
    archive.asked.clear()
    assert len(Fido.search(a.Time("2016-12-31 08:30", "2016-12-31 12:00"), KSO)[0]) == 0
    assert archive.asked == ["/halpha3a/2016/20161231/processed/"]


def test_nearest(archive, fetch, tmp_path):
    add_gong(archive, "20240229235000B", "20240229235940M", "20240301000100B")
    assert stems(search_nearest("2024-03-01")) == ["20240229235940M"]
    (path,) = fetch(search_nearest("2024-03-01", site="Big Bear"), path=tmp_path)
    assert Path(path).name == "20240301000100Bh.fits.fz"
    with pytest.raises(ValueError, match=r"no frame within 10\.0 s"):
        search_nearest("2024-03-01", tolerance=10 * u.s)
    with pytest.raises(ValueError, match="only GONG"):
        search_nearest("2024-03-01", archive="KSO", site="B")


@pytest.mark.parametrize("instrument", [GONG, KSO])
def test_a_moved_archive_is_not_taken_for_a_cloudy_day(archive, instrument):
    day = a.Time("2024-02-16", "2024-02-16 01:00")
    assert "does not exist, so the archive seems to have moved" in str(failure(day, instrument))
    archive.files.update(dict.fromkeys(["/HA/haf/", "/halpha3a/"], b'<a href="/news/2024/">We have moved</a>'))
    assert "does not list the archive's directories" in str(failure(day, instrument))


def test_a_time_out_at_nso_names_the_known_cause(monkeypatch):
    def no_answer(*args, **kwargs):
        raise URLError(TimeoutError("timed out"))

    monkeypatch.setattr(_listing, "urlopen", no_answer)
    with pytest.raises(ConnectionError, match=r"timed out.*cloud addresses"):
        search_nearest("2024-02-16 12:00")
    with pytest.raises(ConnectionError, match=r"try later\.$"):
        search_nearest("2024-02-16 12:00", archive="KSO")


@pytest.fixture
def ftp_mirror(tmp_path, monkeypatch):
    """The folder that a loopback FTP server shows as the GONG archive."""
    loop, server = asyncio.new_event_loop(), aioftp.Server([aioftp.User(base_path=tmp_path / "served")])
    loop.run_until_complete(server.start("127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    path = GONGHalphaClient.pattern.split("/", 3)[3]
    monkeypatch.setattr(GONGHalphaClient, "pattern", f"ftp://127.0.0.1:{server.address[1]}/{path}")
    yield tmp_path / "served/HA/haf"
    asyncio.run_coroutine_threadsafe(server.close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_an_ftp_mirror(ftp_mirror, fetch, tmp_path):
    days = a.Time("2024-02-15", "2024-02-17")
    with pytest.raises(ConnectionError, match="seems to have moved"):
        GONGHalphaClient().search(days)
    (folder := ftp_mirror / "202402/20240216").mkdir(parents=True)
    assert len(GONGHalphaClient().search(days)) == 0
    (folder / "20240216000002Bh.fits.fz").write_bytes(b"frame")
    (path,) = fetch(GONGHalphaClient().search(days), path=tmp_path / "fetched")
    assert Path(path).read_bytes() == b"frame"


def test_a_mirror_that_cannot_be_listed_is_named(monkeypatch):
    monkeypatch.setattr(GONGHalphaClient, "pattern", GONGHalphaClient.pattern.replace("https", "rsync"))
    with pytest.raises(ValueError, match="must start with http"):
        search_nearest("2024-02-16 12:00")


@pytest.mark.usefixtures("fetch")
def test_the_sharpest_of_a_few_frames_is_fetched(archive, gong_file, tmp_path):
    def add(stem, **fault):
        file = gong_file(sf.data.simulate_disk(size=256, **fault).data, f"{stem}.fz")
        return add_gong(archive, stem, content=file.read_bytes())[0]

    for minute in range(3):
        add(f"20200606180{minute}00B", cloud=0.4)
    add("20200606180500M", blur=1.5)
    sharp = add("20200606180600C", blur=0.7)
    sharpest = add("20200606180700T")
    folder = tmp_path / "{frames}"
    assert fetch_sharpest("2020-06-06 18:00", candidates=3, path=folder) == folder / Path(sharp).name
    assert len(list(folder.iterdir())) == 3
    assert sharpest not in archive.asked
    with pytest.raises(ValueError, match=r"No frame is usable\. 20200606180000Bh\.fits\.fz: \d+% of the disk is obs"):
        fetch_sharpest("2020-06-06 18:00", site="B", path=folder)
    archive.cut.add(sharpest)
    with pytest.warns(sf.SunkitFibrilWarning, match="1 of 6 frames could not be downloaded"):
        assert fetch_sharpest("2020-06-06 18:00", path=folder).name == Path(sharp).name
    with pytest.raises(ValueError, match="candidates is 0"):
        fetch_sharpest("2020-06-06 18:00", candidates=0)


@pytest.mark.parametrize(
    ("attrs", "takers"),
    [
        ([a.Instrument("GONG")], {GONGClient, VSOClient}),
        ([a.Source("GONG"), a.Instrument("Big Bear")], {VSOClient}),
        ([a.Source("KSO"), a.Instrument("HA2")], {VSOClient}),
        ([a.Wavelength(6563 * u.AA)], {VSOClient}),
        ([GONG, Site("B"), a.Sample(1 * u.h), a.Wavelength(656.28 * u.nm)], {GONGHalphaClient}),
        ([KSO, a.Physobs.intensity], {KSOHalphaClient, VSOClient}),
        ([KSO, a.Wavelength(3933 * u.AA)], {VSOClient}),
        ([KSO, Site("B")], set()),
    ],
)
def test_other_clients_keep_their_queries(attrs, takers):
    query = [a.Time("2024-02-16", "2024-02-17"), *attrs]
    assert {client for client in (*OURS, GONGClient, VSOClient) if Fido.registry[client](*query)} == takers


@pytest.mark.remote_data
@pytest.mark.parametrize(("name", "time"), [("GONG", "2024-02-16 00:00"), ("KSO", "2023-06-01 08:00")])
def test_live_archive(name, time, fetch, tmp_path):
    (path,) = fetch(search_nearest(time, archive=name, tolerance=2 * u.day), path=tmp_path)
    assert sf.read_map(path).data.shape == (2048, 2048)
