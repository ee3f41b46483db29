"""Run the code blocks and the commands of each page of the manual, in order, as a reader would."""

import gc
import shlex
from pathlib import Path

import dask.distributed
import matplotlib.pyplot as plt
import pytest
from sybil import Sybil
from sybil.parsers.rest import CodeBlockParser, PythonCodeBlockParser, SkipParser

import sunkit_fibril as sf
from sunkit_fibril.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.rst", ROOT / "docs/conventions.rst", *sorted(ROOT.glob("docs/guide/*.rst"))]

pytestmark = [
    # Fido's downloader never closes its event loop.
    pytest.mark.filterwarnings("ignore:unclosed (event loop|<socket):ResourceWarning"),
    # The guide to full disks announces this warning.
    pytest.mark.filterwarnings("ignore:.* taken for a picture of the whole Sun"),
]


def run_commands(example):
    for line in example.parsed.splitlines():
        if line.startswith("$ sunkit-fibril "):
            assert main(shlex.split(line, comments=True)[2:]) == 0, line


MANUAL = Sybil([PythonCodeBlockParser(), CodeBlockParser("console", run_commands), SkipParser()])


@pytest.fixture(autouse=True)
def _shortcuts(monkeypatch):
    """Training takes one step, a new network is narrow, the cluster is on this machine, and no window opens."""
    train, client = sf.train, dask.distributed.Client

    def train_briefly(*data, **options):
        return train(*data, **options | {"steps": 1} | ({} if "start" in options else {"width": 4}))

    class LocalClient(client):
        def __init__(self, address):
            super().__init__(
                n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
            )

    monkeypatch.setattr(sf, "train", train_briefly)
    monkeypatch.setattr(dask.distributed, "Client", LocalClient)
    monkeypatch.setattr(plt, "show", lambda: None)
    yield
    gc.collect()


def run(page):
    document = MANUAL.parse(page)
    document.namespace["__name__"] = "__main__"
    for example in document.examples():
        example.evaluate()
        # A batch reports its failures instead of raising them.
        reports = [each for each in document.namespace.values() if isinstance(each, sf.BatchReport)]
        assert [report.failures for report in reports if report.failures] == []


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page):
    run(page)


@pytest.mark.parametrize(
    ("language", "line", "error"),
    [
        ("python", "print(u.arcsec)", NameError),
        ("python", "import warnings; warnings.warn('doubtful')", UserWarning),
        ("python", "import sunkit_fibril as sf; report = sf.fit_files('absent.fits')", AssertionError),
        ("console", "$ sunkit-fibril fit absent.fits", AssertionError),
        ("console", "$ sunkit-fibril fit absent.fits --no-such-flag", SystemExit),
    ],
)
def test_a_wrong_block_fails(language, line, error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.rst").write_text(f"Text.\n\n.. code-block:: {language}\n\n   {line}\n", "utf-8")
    with pytest.raises(error):
        run(Path("page.rst"))
