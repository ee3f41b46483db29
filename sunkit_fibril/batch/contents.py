"""How much of a tracing a batch stores."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sunkit_fibril.batch.task import write_whole
from sunkit_fibril.io.results import write_result


def _write_without_image(tracing: Any, path: Path) -> None:
    tracing.write(path, keep_image=False)


def _write_catalog(tracing: Any, path: Path) -> None:
    header = {key.upper(): value for key, value in tracing.mask.meta.items()}
    write_result(
        path, kind="FibrilCatalog", version=1, tables={"catalog": tracing.catalog}, attributes={"mask": header}
    )


TRACING_WRITERS: dict[str, Callable[[Any, Path], None]] = {
    "all": write_whole,
    "no-image": _write_without_image,
    "catalog": _write_catalog,
}
