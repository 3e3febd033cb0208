"""A list of shapes, in pixels from the top left. It becomes SVG with no library, and PNG with matplotlib."""

import io
from typing import Final, Literal, NamedTuple

from regalloc_ml.report.pages import SIGNATURE
from regalloc_ml.report.tables import escaped, printable
from regalloc_ml.support.extras import require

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

    def __init__(self, width: int) -> None:
        self.width = width
        self.height = 0.0
        self._polygons: list[_Polygon] = []
        self._texts: list[_Text] = []

    def box(self, x: float, y: float, width: float, height: float, fill: str, tip: str = "") -> None:
        self.polygon([(x, y), (x + width, y), (x + width, y + height), (x, y + height)], fill, None, tip)

    def polygon(
        self, points: list[tuple[float, float]], fill: str, outline: str | None, tip: str = ""
    ) -> None:
        self._polygons.append(_Polygon(points, fill, outline, tip))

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
        self._texts.append(_Text(x, middle + 0.35 * size, text, size, fill, anchor, is_bold))
        return len(text) * size * LETTER_WIDTH

    def svg(self, description: str, tips: bool = True) -> str:
        size = f'width="{self.width}" height="{self.height:.0f}"'
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {self.width} {self.height:.0f}" '
            f'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" role="img"><!-- {SIGNATURE} -->',
            f'<desc>{escaped(description)}</desc><rect {size} fill="#fff"/>',
        ]
        for points, fill, outline, tip in self._polygons:
            path = "M" + " ".join(f"{round(x, 1):g} {round(y, 1):g}" for x, y in points) + "z"
            stroke = f' stroke="{outline}" stroke-width=".7"' if outline else ""
            end = f"><title>{escaped(tip)}</title></path>" if tip and tips else "/>"
            parts.append(f'<path d="{path}" fill="{fill}"{stroke}{end}')
        parts.append('<g pointer-events="none">')
        for each in self._texts:
            style = f' text-anchor="{each.anchor}"' if each.anchor != "start" else ""
            style += ' font-weight="bold"' if each.is_bold else ""
            parts.append(
                f'<text x="{each.x:.1f}" y="{each.y:.1f}" font-size="{each.size:g}" fill="{each.fill}"{style}>'
                f"{escaped(each.text)}</text>"
            )
        return "\n".join([*parts, "</g></svg>\n"])

    def png(self) -> bytes:
        require("matplotlib", "notebook", "a PNG file, unlike an SVG one,")
        from matplotlib.collections import PolyCollection
        from matplotlib.figure import Figure

        # At 72 to the inch, a point is one of our pixels.
        figure = Figure(figsize=(self.width / 72, self.height / 72))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, self.width), ylim=(self.height, 0))
        axes.set_axis_off()
        axes.add_collection(
            PolyCollection(
                [each.points for each in self._polygons],
                facecolors=[each.fill for each in self._polygons],
                edgecolors=[each.outline or "none" for each in self._polygons],
                linewidths=0.7,
            )
        )
        for each in self._texts:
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
        figure.savefig(image, format="png", dpi=72 * _PNG_SCALE, metadata={"Software": SIGNATURE})
        return image.getvalue()
