"""Quick-look pictures on disk."""

from pathlib import Path
from typing import Any

from sunkit_fibril.io.atomic import atomic_write

_DOTS_PER_INCH = 130


def save_plot(result: Any, path: Path) -> None:
    """Write ``result.plot()`` as a PNG, without showing it or leaving it open."""
    import matplotlib.pyplot as plt

    with plt.ioff():
        figure = result.plot()
    try:
        with atomic_write(path, overwrite=False) as temporary:
            figure.savefig(temporary, format="png", dpi=_DOTS_PER_INCH, pil_kwargs={"compress_level": 1})
    finally:
        plt.close(figure)
