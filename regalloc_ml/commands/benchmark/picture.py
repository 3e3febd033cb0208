"""The gain in real work against compile time, with a point for each policy."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

from regalloc_ml.commands.report.canvas import INK, LETTER_WIDTH, Canvas
from regalloc_ml.commands.report.formats import path_end

_WIDTH: Final = 720
_HEIGHT: Final = 420
# The edges of the plot.
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, _WIDTH - 24, 66, _HEIGHT - 56
_POINT, _FAINT, _GRID = "#1f6fd0", "#667085", "#e4e7ec"
_MARGIN: Final = 0.08
_MOST_TICKS: Final = 8
_RADIUS: Final = 5
_LABEL_SIZE: Final = 13
_NAME_LENGTH: Final = 28


class _Axis:
    """It encloses the values with a margin, between the pixels `start` and `end`."""

    def __init__(self, values: Sequence[float], least_span: float, start: float, end: float) -> None:
        span = max(max(values) - min(values), least_span)
        self._low, high = min(values) - _MARGIN * span, min(values) + (1 + _MARGIN) * span
        self._start, self._scale = start, (end - start) / (high - self._low)
        unit = 10.0 ** math.floor(math.log10(span / _MOST_TICKS))
        step = next(unit * each for each in (1, 2, 5, 10, 20) if span / (unit * each) <= _MOST_TICKS)
        numbers = range(math.ceil(self._low / step), math.floor(high / step) + 1)
        self.ticks = [round(number * step, 6) for number in numbers]

    def place(self, value: float) -> float:
        return self._start + self._scale * (value - self._low)


class _Area(NamedTuple):
    left: float
    middle: float
    width: float

    def meets(self, other: "_Area") -> bool:
        is_level = abs(self.middle - other.middle) < _LABEL_SIZE + 2
        return is_level and self.left < other.left + other.width and other.left < self.left + self.width


def draw(subtitle: str, policies: Sequence[Mapping[str, Any]]) -> str:
    """`policies` are their overall figures."""
    points = [("stock", 1.0, 0.0, _FAINT)]
    points += [(each["policy"], each["compile_time"], -100 * each["work"], _POINT) for each in policies]
    across = _Axis([each[1] for each in points], 0.5, _LEFT, _RIGHT)
    up = _Axis([each[2] for each in points], 1.0, _BOTTOM, _TOP)

    title = "Gain in real work against compile time"
    canvas = Canvas(_WIDTH, f"{title}, on {subtitle}")
    canvas.height = _HEIGHT
    canvas.text(_LEFT, 20, title, 15, is_bold=True)
    canvas.text(_LEFT, 41, f"{subtitle}. Up and to the left is better.", 12, _FAINT)
    canvas.text((_LEFT + _RIGHT) / 2, _HEIGHT - 14, "Compile time, over stock clang's", 12, INK, "middle")
    for tick in across.ticks:
        canvas.box(across.place(tick) - 0.5, _TOP, 1, _BOTTOM - _TOP, _FAINT if tick == 1 else _GRID)
        canvas.text(across.place(tick), _BOTTOM + 18, f"{tick:g}x", 12, _FAINT, "middle")
    for tick in up.ticks:
        canvas.box(_LEFT, up.place(tick) - 0.5, _RIGHT - _LEFT, 1, _GRID if tick else _FAINT)
        canvas.text(_LEFT - 12, up.place(tick), f"{tick:g}%", 12, _FAINT, "end")

    taken = [_Area(across.place(time) - _RADIUS, up.place(gain), 2 * _RADIUS) for _, time, gain, _ in points]
    for name, time, gain, fill in sorted(points, key=lambda point: (point[3] == _POINT, -point[2])):
        x, y = across.place(time), up.place(gain)
        label = f"{path_end(name, _NAME_LENGTH)} ({gain:z.1f}%)" if fill == _POINT else name
        area = _free_area(x, y, len(label) * _LABEL_SIZE * LETTER_WIDTH, taken, up.place(0))
        taken.append(area)
        if abs(area.middle - y) > _LABEL_SIZE:
            near = area.left - 2 if area.left > x else area.left + area.width + 2
            canvas.polygon([(x, y), (near, area.middle)], "none", _FAINT)
        circle = [(math.cos(step * math.pi / 12), math.sin(step * math.pi / 12)) for step in range(24)]
        corners = [(x + _RADIUS * right, y + _RADIUS * down) for right, down in circle]
        canvas.polygon(corners, fill, "#fff", f"{name}: {gain:z.2f}% at {time:.2f}x")
        canvas.text(area.left, area.middle, label, _LABEL_SIZE, INK if fill == _POINT else fill)
    return canvas.svg()


def _free_area(x: float, y: float, width: float, taken: Sequence[_Area], axis: float) -> _Area:
    """Beside the point, and else ever further above or below it; never on the dark line at the height `axis`."""
    gap = 2 * _RADIUS
    shifts = [-9, 0, 9, *(sign * 15 * count for count in range(2, 20) for sign in (-1, 1))]
    areas = [
        _Area(left, y + shift, width)
        for shift, left in itertools.product(shifts, (x + gap, x - gap - width))
        if _LEFT <= left <= _WIDTH - width and _TOP - 8 <= y + shift <= _BOTTOM - 4
        if abs(y + shift - axis) > _LABEL_SIZE / 2
    ]
    return next((each for each in areas if not any(map(each.meets, taken))), areas[0])
