import operator
import pickle
from pathlib import Path

import numpy as np
import pytest
from astropy.table import QTable

import sunkit_fibril as sf

STORED = Path(__file__).parent / "version_2"
CHANGES = {
    "add": lambda table, key: operator.iadd(table[key], 100),
    "assign": lambda table, key: operator.setitem(table, key, table[key][::-1] + 1),
    "replace": lambda table, key: table.replace_column(key, table[key] + 1),
    "cell": lambda table, key: operator.setitem(table[key], 0, 77),
    "row": lambda table, key: operator.setitem(table[0], key, 77),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_numbers_that_tie_a_result_together_cannot_be_changed(change):
    tracing, tracks = (
        sf.FibrilTracing.read(STORED / "tracing.fits"),
        sf.analysis.FibrilTracks.read(STORED / "tracks.fits"),
    )
    tracing.catalog.sort("length")
    tracing.catalog.remove_row(0)
    copy = pickle.loads(pickle.dumps(tracing))
    tables = [(tracing.catalog, "label"), (tracing.points, "label"), (copy.catalog, "label")]
    for table, key in [*tables, (tracks.catalog, "track"), (tracks.sightings, "frame")]:
        before = np.array(table[key])
        with pytest.raises(ValueError, match=f"{key}.* cannot be changed.*new column"):
            change(table, key)
        np.testing.assert_array_equal(table[key], before)
        change(free := table.copy(), key)
        assert (free[key] != before).any()
    assert len(tracing[:].points) == len(tracing.points) > 0


def test_a_column_of_the_users_stays_free_and_cannot_take_the_place_of_the_labels():
    tracing = sf.FibrilTracing.read(STORED / "tracing.fits")
    tracing.catalog["frame"] = 1
    catalog = tracing[:].catalog
    catalog["frame"] += 1
    assert set(catalog["frame"]) == {2}
    with pytest.raises(ValueError, match="cannot be changed"):
        catalog.rename_column("label", "old")


def test_a_table_that_cannot_be_written_leaves_the_earlier_file(tmp_path):
    catalog = sf.FibrilTracing.read(STORED / "tracing.fits").catalog.copy()
    catalog.write(path := tmp_path / "catalog.fits.gz")
    with pytest.raises(FileExistsError):
        catalog.write(path)
    catalog["note"] = "\N{LATIN SMALL LETTER E WITH GRAVE}"
    with pytest.raises(UnicodeEncodeError):
        catalog.write(path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert len(QTable.read(path)) == len(catalog)
