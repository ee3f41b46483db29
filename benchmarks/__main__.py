"""Run benchmarks: ``python -m benchmarks [topic ...] [--write]``."""

import argparse
import importlib
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import ROOT
from sunkit_fibril._utils.threads import thread_count


def topics() -> list[str]:
    """Return the modules of this folder that define ``run``."""
    sources = sorted((ROOT / "benchmarks").glob("*.py"))
    return [source.stem for source in sources if re.search(r"^def run\(", source.read_text(), re.MULTILINE)]


def conditions(topic: str) -> str:
    """Return the sentence that says how a topic was measured."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("sunpy", "numpy", "numba", "torch"))
    return (
        f"*Measured by* ``python -m benchmarks {topic}`` *on {thread_count()} threads of "
        f"{model[1] if model else platform.machine()}, with Python {platform.python_version()}, {libraries}.*\n"
    )


def store(topic: str, page: str) -> None:
    """Write a topic's tables, and put a new topic at the end of the figures page."""
    (ROOT / "docs" / "measured" / f"{topic}.rst").write_text(page, encoding="utf-8")
    index, line = ROOT / "docs" / "measured.rst", f".. include:: measured/{topic}.rst\n"
    if line not in (text := index.read_text("utf-8")):
        index.write_text(f"{text}\n{line}", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure the documented figures.")
    parser.add_argument("topics", nargs="*", metavar="topic", help=f"any of {', '.join(topics())} (default: all)")
    parser.add_argument("--write", action="store_true", help="store the tables in docs/measured/")
    arguments = parser.parse_args()
    if unknown := set(arguments.topics) - set(topics()):
        parser.error(f"no such topic: {', '.join(sorted(unknown))}; choose from {', '.join(topics())}")
    for topic in arguments.topics or topics():
        if not (tables := importlib.import_module(f"benchmarks.{topic}").run()):
            print(f"{topic} needs hardware that this machine does not have.")
            continue
        page = "\n".join([*(table.to_rst() for table in tables), conditions(topic)])
        print(page, flush=True)
        if arguments.write:
            store(topic, page)


if __name__ == "__main__":
    main()
