"""Correct a tracing with the mouse."""

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.coordinates import SkyCoord
from matplotlib.backend_bases import MouseButton
from matplotlib.figure import Figure
from ndcube import NDCube
from numpy.typing import NDArray

from sunkit_fibril.fibrils.catalog import doubtful_joins
from sunkit_fibril.visualization._editor_view import EditorView, ScanOnGrid

if TYPE_CHECKING:
    from sunkit_fibril.fibrils.result import FibrilTracing

__all__ = ["TracingEditor"]

# A click selects a fibril within this many dots of the screen.
_CLICK_REACH = 10
# The curves are smooth, so one point in this many draws them as well as all do, and sooner.
_DRAWN_POINTS = 4
# Each step that can be undone holds four Maps. A large image keeps fewer steps, but never under the first number.
_UNDO_STEPS, _UNDO_PIXELS = (5, 200), 10**8


class TracingEditor:
    """
    A window in which to delete, join, split and draw fibrils, opened by `~sunkit_fibril.FibrilTracing.edit`.

    Every edit is one call of a method of the tracing, so a script can do all that the window does.

    Attributes
    ----------
    figure : `~matplotlib.figure.Figure`
        The window.
    view
        Its parts: the image's ``axes``, the ``buttons``, and the sliders ``confidence`` and ``wavelength``.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> tracing = sf.trace_fibrils(sf.data.simulate_fibrils(shape=(96, 96)).image, method="threshold")
    >>> editor = tracing.edit()
    >>> plt.close(editor.figure)
    >>> len(editor.tracing) == len(tracing)
    True
    """

    def __init__(
        self,
        tracing: "FibrilTracing",
        *,
        cube: NDCube | None = None,
        output: str | os.PathLike[str] = "edited.fibrils.fits",
        figure: Figure | None = None,
    ) -> None:
        self._scan = None if cube is None else ScanOnGrid(cube, tracing.grid)
        self._current = tracing[:]
        steps = int(np.clip(_UNDO_PIXELS // tracing.mask.data.size, *_UNDO_STEPS))
        self._earlier: deque[FibrilTracing] = deque(maxlen=steps)
        self._selected: list[int] = []
        self._clicks: list[tuple[float, float]] = []
        self._drawing, self._snap = False, True
        self._output, self._saved = Path(output).expanduser().absolute(), False

        buttons = {
            "Delete": self._delete,
            "Join": self._join,
            "Split": self._split,
            "Draw": self._draw,
            "Undo": self._undo,
        }
        self._keys = dict(zip("djxau", buttons.values(), strict=True))
        self._keys |= {"delete": self._delete, "ctrl+z": self._undo, "cmd+z": self._undo, "enter": self._add}
        self._keys |= {"escape": self._cancel, "n": self._switch_snap, "t": self._show_traced}
        self._keys |= {"b": self._switch_curves, "w": self._save}
        self.view = view = EditorView(tracing, self._scan, buttons, figure)
        self.figure = view.figure
        for name, action in buttons.items():
            view.buttons[name].on_clicked(partial(self._run, action))
        if view.confidence is not None:
            view.confidence.on_changed(lambda level: self._run(self._cancel, lines=True))
        if view.wavelength is not None:
            view.wavelength.on_changed(lambda index: view.show_plane(int(index)))
        # The canvas holds a method only weakly; through a partial it keeps the editor alive while the window is.
        self.figure.canvas.mpl_connect("button_press_event", partial(self._on_click))
        self.figure.canvas.mpl_connect("key_press_event", partial(self._on_key))
        self.figure.canvas.mpl_connect("motion_notify_event", partial(self._on_move))
        self._run(self._cancel, lines=True)

    def __repr__(self) -> str:
        return f"<TracingEditor of {np.count_nonzero(self._shown)} fibrils>"

    @property
    def tracing(self) -> "FibrilTracing":
        """The fibrils that the window shows now, or showed when it was closed."""
        return self._current[self._shown]

    @property
    def _shown(self) -> NDArray[np.bool_]:
        """The rows that reach the slider's confidence, or have none, as drawn fibrils do."""
        least = 0 if self.view.confidence is None else self.view.confidence.val
        return ~(self._current.catalog["confidence"].value < least)

    def _on_key(self, event: Any) -> None:
        if event.key in self._keys:
            self._run(self._keys[event.key])

    def _on_click(self, event: Any) -> None:
        # The toolbar holds the lock while it zooms or pans.
        if event.inaxes is self.view.axes and event.button == MouseButton.LEFT and not event.canvas.widgetlock.locked():
            self._run(partial(self._extend_path if self._drawing else self._select, event))

    def _on_move(self, event: Any) -> None:
        if self._scan is not None and event.inaxes is self.view.axes and not event.canvas.widgetlock.locked():
            self.view.show_spectrum(self._scan.spectrum(event.xdata, event.ydata))

    def _run(self, action: Callable[[], str], event: Any = None, *, lines: bool = False) -> None:
        """Do one action, and show its outcome. A refusal changes nothing, and its reason is shown."""
        before, view = self._current, self.view
        try:
            message, colour = action(), "black"
        except (ValueError, OSError) as error:
            message, colour = str(error), "#c00000"
        catalog, shown = self._current.catalog, self._shown
        if lines or self._current is not before:
            view.found.set_data(self._curves(catalog["label"][shown & ~catalog["drawn"]]))
            view.drawn.set_data(self._curves(catalog["label"][shown & catalog["drawn"]]))
            doubts = self._current.points[doubtful_joins(self._current.points)]
            view.doubtful.set_data(
                [doubts[axis].value[np.isin(doubts["label"], catalog["label"][shown])] for axis in "xy"]
            )
        view.selected.set_data(self._curves(self._selected))
        view.path.set_data(np.reshape(self._clicks, (-1, 2)).T)
        view.status.set(text=f"{np.count_nonzero(shown)} fibrils. {message}", color=colour)
        view.redraw()

    def _points(self, labels: Any) -> tuple[NDArray[np.float64], NDArray[np.integer]]:
        points = self._current.points
        chosen = np.isin(points["label"], labels)
        return np.array([points[axis].value[chosen] for axis in "xy"]), np.asarray(points["label"])[chosen]

    def _curves(self, labels: Any) -> NDArray[np.float64]:
        pixels, owners = self._points(labels)
        shown = (np.diff(owners, prepend=-1) != 0) | (np.diff(owners, append=-1) != 0)
        shown[::_DRAWN_POINTS] = True
        return np.insert(pixels[:, shown], np.flatnonzero(np.diff(owners[shown])) + 1, np.nan, axis=1)

    def _select(self, event: Any) -> str:
        pixels, owners = self._points(self._current.catalog["label"][self._shown])
        distances = np.hypot(*(self.view.axes.transData.transform(pixels.T) - (event.x, event.y)).T)
        several = event.key == "shift" or "shift" in event.modifiers
        self._selected, self._clicks = self._selected if several else [], []
        if distances.min(initial=np.inf) > _CLICK_REACH * event.canvas.device_pixel_ratio:
            return ""
        label = int(owners[distances.argmin()])
        if label in self._selected:
            self._selected.remove(label)
            return ""
        self._selected.append(label)
        self._clicks = [tuple(pixels[:, distances.argmin()])]
        catalog = self._current.catalog
        row = catalog[np.flatnonzero(catalog["label"] == label)[0]]
        rating = f", confidence {row['confidence']:.2f}" if np.isfinite(row["confidence"]) else ""
        return f"Fibril {label}: length {row['length']:.1f}, width {row['width']:.2f}{rating}."

    def _extend_path(self, event: Any) -> str:
        self._clicks.append((event.xdata, event.ydata))
        return self._drawing_hint()

    def _drawing_hint(self) -> str:
        return f"Click along the fibril, then press enter. It {'will' if self._snap else 'will not'} snap to the ridge."

    def _change(self, tracing: "FibrilTracing", message: str) -> str:
        self._earlier.append(self._current)
        self._current = tracing
        self._cancel()
        return message

    def _clicked(self) -> SkyCoord:
        return self._current.grid.pixel_to_world(*np.transpose(self._clicks))

    def _delete(self) -> str:
        if not self._selected:
            raise ValueError("Click a fibril first.")
        kept = self._current[~np.isin(self._current.catalog["label"], self._selected)]
        return self._change(kept, f"Deleted {len(self._selected)}.")

    def _join(self) -> str:
        if len(self._selected) < 2:
            raise ValueError("Click one fibril, and shift+click the others to join to it.")
        return self._change(self._current.join(self._selected), f"Joined as fibril {self._selected[0]}.")

    def _split(self) -> str:
        if len(self._selected) != 1 or not self._clicks:
            raise ValueError("Click one fibril at the place where it should be split.")
        return self._change(self._current.split(self._selected[0], at=self._clicked()), "Split in two.")

    def _draw(self) -> str:
        if self._drawing and self._clicks:
            return self._add()
        self._selected, self._clicks, self._drawing = [], [], True
        return self._drawing_hint()

    def _add(self) -> str:
        if not self._drawing or len(self._clicks) < 2:
            raise ValueError("Press a, and click two points or more along the fibril.")
        return self._change(self._current.add(self._clicked(), snap=self._snap), "Added one.")

    def _undo(self) -> str:
        if self._drawing and self._clicks:
            self._clicks.pop()
            return self._drawing_hint()
        if not self._earlier:
            raise ValueError("There is nothing to undo.")
        self._current = self._earlier.pop()
        self._cancel()
        return "Undone."

    def _cancel(self) -> str:
        self._selected, self._clicks, self._drawing = [], [], False
        return ""

    def _switch_snap(self) -> str:
        self._snap = not self._snap
        return f"What you draw {'will' if self._snap else 'will not'} snap to the ridge."

    def _switch_curves(self) -> str:
        return "" if self.view.switch_curves() else "The curves are hidden; press b to show them."

    def _save(self) -> str:
        # Only a file that this window has written is ever replaced.
        first, numbers = self._output, count(2)
        while not self._saved and self._output.exists():
            self._output = first.with_stem(f"{first.stem}-{next(numbers)}")
        self.tracing.write(self._output, overwrite=self._saved)
        self._saved = True
        return f"Saved as {self._output}."

    def _show_traced(self) -> str:
        self.view.show_plane(None)
        return ""
