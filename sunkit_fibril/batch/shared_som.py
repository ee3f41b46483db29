"""Train the one SOM that classifies every scan of a run."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sunkit_fibril._utils.errors import describe
from sunkit_fibril.spectra.som.input import Channels, open_scan
from sunkit_fibril.spectra.som.segmentation import SpectralSOM

_MOST_TRAINING_SCANS = 8


def train_shared_som(sources: Sequence[Path], read: Callable[[Path], Any], options: Mapping[str, Any]) -> SpectralSOM:
    """Train on the first usable scan of each stretch of the run. Bad ones are reported when they are classified."""
    if len(sources) == 1:
        return SpectralSOM(**options).fit(map(read, sources))
    groups: list[tuple[Channels, list[Path]]] = []
    errors: list[Exception] = []
    for stretch in np.array_split(np.array(sources), _MOST_TRAINING_SCANS):
        for source in stretch:
            try:
                (scan := open_scan(read(source))).sample(100)
            except Exception as error:
                errors = errors or [error]
                continue
            groups.append((scan.channels, []))
            for channels, members in groups:
                with suppress(ValueError):
                    channels.check_same(scan.channels)
                    members.append(source)
            break
    if not groups:
        message = f"None of the {len(sources)} inputs can train a SOM. The first is {sources[0]}: {describe(errors[0])}"
        raise ValueError(message) from errors[0]
    largest_alike = max((members for _, members in groups), key=len)
    return SpectralSOM(**options).fit(map(read, largest_alike))
