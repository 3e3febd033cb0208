"""A list of shapes, in pixels from the top left. It becomes SVG through a template, and PNG with matplotlib."""

import io
from typing import Final, Literal, NamedTuple

from regalloc_ml.commands.report.formats import printable
from regalloc_ml.commands.report.pages import render

Anchor = Literal["start", "middle", "end"]

INK: Final = "#1c2430"
# Of the font size, in the monospaced font that all text has.
LETTER_WIDTH: Final = 0.61
_PNG_SCALE: Final = 2


class _Polygon(NamedTuple):
    points: list[tuple[float, float]]
    fill: str
    outline: str | None
    tip: str


class _Text(NamedTuple):
    x: float
    y: float
    text: str
    size: float
    fill: str
    anchor: Anchor
    is_bold: bool


class Canvas:
    """A shape's `tip` shows when the pointer is over it."""

    def __init__(self, width: int, description: str) -> None:
        self.width, self.description = width, description
        self.height = 0.0
        self.polygons: list[_Polygon] = []
        self.texts: list[_Text] = []

    def box(self, x: float, y: float, width: float, height: float, fill: str, tip: str = "") -> None:
        self.polygon([(x, y), (x + width, y), (x + width, y + height), (x, y + height)], fill, None, tip)

    def polygon(
        self, points: list[tuple[float, float]], fill: str, outline: str | None, tip: str = ""
    ) -> None:
        self.polygons.append(_Polygon(points, fill, outline, tip))

    def text(
        self,
        x: float,
        middle: float,
        text: str,
        size: float = 11,
        fill: str = INK,
        anchor: Anchor = "start",
        is_bold: bool = False,
    ) -> float:
        """Text lies over all shapes. Returns its width."""
        text = printable(text)
        self.texts.append(_Text(x, middle + 0.35 * size, text, size, fill, anchor, is_bold))
        return len(text) * size * LETTER_WIDTH

    def svg(self) -> str:
        return render("canvas.svg", part=self)

    def png(self) -> bytes:
        from matplotlib.collections import PolyCollection
        from matplotlib.figure import Figure

        # At 72 to the inch, a point is one of our pixels.
        figure = Figure(figsize=(self.width / 72, self.height / 72))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, self.width), ylim=(self.height, 0))
        axes.set_axis_off()
        axes.add_collection(
            PolyCollection(
                [each.points for each in self.polygons],
                facecolors=[each.fill for each in self.polygons],
                edgecolors=[each.outline or "none" for each in self.polygons],
                linewidths=0.7,
            )
        )
        for each in self.texts:
            axes.text(
                each.x,
                each.y,
                each.text,
                size=each.size,
                color=each.fill,
                ha={"start": "left", "middle": "center", "end": "right"}[each.anchor],
                weight="bold" if each.is_bold else "normal",
                family="monospace",
                parse_math=False,
            )
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=72 * _PNG_SCALE)
        return image.getvalue()
