import importlib
import sys

import pytest

FILES = {
    "constants": "OFFSET = 10\n",
    "callee": "from sunkit_fibril._utils.kernels import kernel_part\n@kernel_part\ndef scale(x):\n    return 2 * x\n",
    "caller": (
        "from sunkit_fibril._utils.kernels import kernel\nfrom edited_callee import scale\n"
        "from edited_constants import OFFSET\n@kernel\ndef total(x):\n    return scale(x) + OFFSET\n"
    ),
}


@pytest.mark.parametrize(("name", "old", "new", "expected"), [("callee", "2", "3", 13), ("constants", "10", "20", 22)])
def test_an_edit_in_another_file_is_compiled(tmp_path, monkeypatch, name, old, new, expected):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for file, text in FILES.items():
        (tmp_path / f"edited_{file}.py").write_text(text)

    def run():
        total = importlib.import_module("edited_caller").total
        result = total(1), bool(total.stats.cache_hits)
        for file in FILES:
            del sys.modules[f"edited_{file}"]
        return result

    assert [run(), run()] == [(12, False), (12, True)]
    (tmp_path / f"edited_{name}.py").write_text(FILES[name].replace(old, new))
    assert run() == (expected, False)
