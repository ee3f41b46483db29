"""What every result has in common."""

import base64
import io
from abc import ABC, abstractmethod
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_THUMBNAIL_PIXELS = (720, 360)


class Result(ABC):
    """A result can be plotted and written, and shows itself in a notebook as a thumbnail beside its key numbers."""

    @abstractmethod
    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """Draw the result in ``figure``, or in a new one."""

    @abstractmethod
    def _key_numbers(self) -> dict[str, Any]:
        """Return the rows of the summary, as plain text or numbers under their headings."""

    def _draw_thumbnail(self, figure: "Figure") -> None:
        self.plot(figure=figure)

    def _repr_html_(self) -> str:
        from matplotlib.figure import Figure

        figure, picture = Figure(), io.BytesIO()
        self._draw_thumbnail(figure)
        figure.savefig(picture, format="png", dpi=min(_THUMBNAIL_PIXELS / figure.get_size_inches()))
        rows = "".join(
            f"<tr><th>{escape(heading)}</th><td>{escape(str(value))}</td></tr>"
            for heading, value in self._key_numbers().items()
        )
        name, encoded = escape(type(self).__name__), base64.b64encode(picture.getvalue()).decode()
        return (
            '<div style="display: flex; flex-wrap: wrap; gap: 1em; align-items: flex-start">'
            f'<table style="text-align: left"><caption><b>{name}</b></caption>{rows}</table>'
            f'<img alt="A plot of the {name}" src="data:image/png;base64,{encoded}">'
            "</div>"
        )
