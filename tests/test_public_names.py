import importlib
import inspect
import re
import textwrap
from pathlib import Path

import pytest

import sunkit_fibril as sf

ROOT = Path(__file__).parent.parent
DOCUMENTED = re.findall(r"automodapi:: (\S+)", (ROOT / "docs" / "reference.rst").read_text("utf-8"))


def public_callables(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value) or inspect.isclass(value):
            yield name, value
        if inspect.isclass(value):
            for method, member in inspect.getmembers(value, callable):
                if not method.startswith("_") and str(getattr(member, "__module__", "")).startswith("sunkit_fibril"):
                    yield f"{name}.{method}", member


@pytest.mark.parametrize("name", DOCUMENTED)
def test_every_public_callable_has_an_example(name):
    found = dict(public_callables(importlib.import_module(name)))
    assert found
    assert [name for name, value in found.items() if ">>>" not in (inspect.getdoc(value) or "")] == []


def test_every_public_module_is_in_the_reference():
    modules = [value.__name__ for name in sf.__all__ if inspect.ismodule(value := getattr(sf, name))]
    assert {"sunkit_fibril", *modules} <= set(DOCUMENTED)


def test_the_citation_file_has_this_version():
    assert f"\nversion: {sf.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_the_readme_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = re.search(r"code-block:: python\n\n((?: .*\n|\n)+)", (ROOT / "README.rst").read_text("utf-8"))[1]
    exec(textwrap.dedent(code), {})
    assert len(sf.FibrilTracing.read("fibrils.fits").catalog) > 0
