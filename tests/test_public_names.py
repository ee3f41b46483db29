import importlib
import inspect
import re
from pathlib import Path

import pytest

import sunkit_fibril as sf

ROOT = Path(__file__).parent.parent
DOCUMENTED = re.findall(r"automodapi:: (\S+)", (ROOT / "docs" / "reference.rst").read_text("utf-8"))


@pytest.mark.parametrize("name", DOCUMENTED)
def test_every_public_function_and_class_has_an_example(name):
    module = importlib.import_module(name)
    found = {name: value for name in module.__all__ if callable(value := getattr(module, name))}
    assert found
    assert [name for name, value in found.items() if ">>>" not in (inspect.getdoc(value) or "")] == []


def modules_with_names(module):
    members = [getattr(module, name) for name in module.__all__]
    if not all(map(inspect.ismodule, members)):
        yield module.__name__
    for submodule in filter(inspect.ismodule, members):
        yield from modules_with_names(submodule)


def test_every_public_module_is_in_the_reference():
    assert set(modules_with_names(sf)) == set(DOCUMENTED)


def test_the_citation_file_has_this_version():
    assert f"\nversion: {sf.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
