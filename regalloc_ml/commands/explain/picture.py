"""Live ranges over the instructions: a lane for each register and stack slot, under the blocks' frequencies.

The number of shapes is bounded by the pixels and not by the function: bars that touch are joined, and of marks
that overlap only the hottest is drawn.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from regalloc_ml.commands.explain.history import (
    COPY,
    RELOAD,
    REMAT,
    SPILL,
    Added,
    Event,
    History,
    burden,
    costliest,
)
from regalloc_ml.commands.explain.layout import Axis, Lanes
from regalloc_ml.commands.explain.wording import describe_added
from regalloc_ml.commands.report.canvas import INK, LETTER_WIDTH, Canvas
from regalloc_ml.commands.report.changes import change
from regalloc_ml.commands.report.formats import format_change, format_frequency, format_score, shortened
from regalloc_ml.machine.flags import DEF
from regalloc_ml.machine.numbers import NONE

_WIDTH: Final = 1240
_LEFT: Final = 96
_RIGHT: Final = _WIDTH - 186
_LANE: Final = 15
_BAR: Final = 12
_LABEL_SIZE: Final = 9.5
_STACK_LANES: Final = 10
# Marks closer than this are drawn as one.
_MARK_PITCH: Final = 5

_FAINT: Final = "#66707e"
_UNTOUCHED: Final = "#d3dae3"
_FIXED: Final = "#8b95a3"
_OTHER: Final = "#d9c9a3"
# For the ranges with the costliest spill code. All are light enough for dark text, and none is a hot block's red.
_COLOURS: Final = (
    "#7db8f0", "#7fd08f", "#c9a2ee", "#f5c84c", "#62d3d0", "#f3a3cd", "#b9d35a", "#a3a8f5", "#f5a869", "#a9c9b8",
)  # fmt: skip
_BLOCK_COLOURS: Final = ((255, 250, 232), (254, 204, 120), (244, 109, 67), (178, 24, 43))
_MARKS: Final[dict[str, tuple[str, list[tuple[float, float]]]]] = {
    SPILL: ("#1549a8", [(-1, -0.9), (1, -0.9), (0, 1)]),
    RELOAD: ("#c5221f", [(-1, 0.9), (1, 0.9), (0, -1)]),
    COPY: ("#6b2fa8", [(-0.8, 0), (0, -1), (0.8, 0), (0, 1)]),
    REMAT: (
        "#12742f",
        [(0.8 * math.cos(turn * math.pi / 4), 0.8 * math.sin(turn * math.pi / 4)) for turn in range(8)],
    ),
}
_SEVERAL: Final = "several"
_MARK_NAMES: Final = {SPILL: "spill", RELOAD: "reload", COPY: "split copy", REMAT: "remat"}


class _Bar(NamedTuple):
    start: float
    end: float
    colour: str
    label: str = ""
    tip: str = ""


def draw(histories: Sequence[History], rows: tuple[int, int] | None = None) -> Canvas:
    """The whole function or only these rows, with a panel for each allocation."""
    return _Painter(histories, rows).paint()


def _mix(first: Sequence[float], second: Sequence[float], share: float) -> list[float]:
    return [low + (high - low) * share for low, high in zip(first, second, strict=True)]


def _hex(colour: Sequence[float]) -> str:
    return "#" + "".join(f"{round(channel):02x}" for channel in colour)


def _block_colour(level: float) -> list[float]:
    step = min(int(level * (len(_BLOCK_COLOURS) - 1)), len(_BLOCK_COLOURS) - 2)
    return _mix(_BLOCK_COLOURS[step], _BLOCK_COLOURS[step + 1], level * (len(_BLOCK_COLOURS) - 1) - step)


def _ranked(panels: Iterable[dict[int, list[Added]]]) -> list[int]:
    """The roots that have spill code in any panel, the most burdened first."""
    loads: dict[int, float] = {}
    for groups in panels:
        for root, added in groups.items():
            if added:
                loads[root] = loads.get(root, 0) + burden(added)
    return sorted(loads, key=lambda root: -loads[root])


class _Painter:
    def __init__(self, histories: Sequence[History], rows: tuple[int, int] | None) -> None:
        self.names, self.histories, self.rows = histories[0].names, histories, rows
        self.function = function = self.names.function
        self.canvas = Canvas(_WIDTH, f"The live ranges of {self.names.title}")
        self.axis = Axis(function, rows, _LEFT, _RIGHT)
        self.input_places = self.axis.places(function.code)
        self.places = [self.axis.places(history.outcome.code) for history in histories]
        used = (physical for history in histories for physical, _ in history.assigned.values())
        self.lanes = Lanes(function, set(used))

        frequencies = [function.blocks.relative_frequency[block] for block in function.blocks.layout]
        self.hottest = max(*frequencies, 1.0)
        self.coldest = max(min(frequencies), self.hottest * 1e-4) if self.hottest > 1 else 0.01
        self.groups = [self._visible_groups(*pair) for pair in zip(histories, self.places, strict=True)]
        # A range that the whole picture also colours keeps that colour in a part of it.
        usual = dict(zip(_ranked(map(History.added_by_root, histories)), _COLOURS, strict=False))
        ranked = _ranked(self.groups)
        kept = {root: usual[root] for root in ranked if root in usual}
        spare = [colour for colour in _COLOURS if colour not in kept.values()]
        others = [root for root in ranked if root not in kept]
        self.colours = dict.fromkeys(others, _OTHER) | dict(zip(others, spare, strict=False)) | kept

    def _visible_groups(self, history: History, places: dict[int, float]) -> dict[int, list[Added]]:
        groups = {
            root: [each for each in added if self.axis.shows(places[each.row])]
            for root, added in history.added_by_root().items()
        }
        return dict(sorted(groups.items(), key=lambda group: -burden(group[1])))

    def paint(self) -> Canvas:
        canvas = self.canvas
        heading = shortened(self.names.title, 90)
        if self.rows:
            heading += f", rows {self.axis.rows[self.axis.first]} to {self.axis.rows[self.axis.last]}"
        canvas.text(8, 15, heading, 14, is_bold=True)
        top = self._paint_blocks(self._paint_legend(38))
        for history, places, groups in zip(self.histories, self.places, self.groups, strict=True):
            top = self._paint_panel(top + 8, history, places, groups)
        canvas.height = self._paint_rows(top) + 4
        return canvas

    def _level(self, frequency: float) -> float:
        """From 0 to 1, on a logarithmic scale."""
        if frequency <= self.coldest or self.hottest <= self.coldest:
            return 0.0
        return min(math.log(frequency / self.coldest) / math.log(self.hottest / self.coldest), 1.0)

    def _block_bars(self) -> list[tuple[int, float, float]]:
        """Of the blocks that start within one pixel, the hottest stands for all."""
        blocks, places = self.function.blocks, self.input_places
        bars: list[tuple[int, float, float]] = []
        for block in blocks.layout:
            span = self.axis.clip(places[blocks.start[block]], places[blocks.end[block]])
            if span and bars and span[1] - bars[-1][1] < 2:
                hotter = max(bars[-1][0], block, key=lambda each: blocks.relative_frequency[each])
                bars[-1] = hotter, bars[-1][1], span[1]
            elif span and span[0] < span[1]:
                bars.append((block, *span))
        return bars

    # Above and below the panels.

    def _paint_legend(self, y: float) -> float:
        canvas, x = self.canvas, 8.0
        keys = [
            ([_UNTOUCHED], "live range"),
            ([*_COLOURS[:3], _OTHER], "ranges with spill code, a colour each"),
        ]
        for colours, text in keys + [([_FIXED], "fixed use")] * (not self.axis.is_crowded):
            for colour in colours:
                canvas.box(x, y - 5, 24 / len(colours), 10, colour)
                x += 24 / len(colours)
            x += canvas.text(x + 5, y, text, 10.5) + 22
        if not self.axis.is_crowded:
            canvas.box(x, y - 7, 1, 14, _FAINT)
            x += canvas.text(x + 7, y, "clobbered by a call", 10.5) + 24
        for kind, text in _MARK_NAMES.items():
            self._paint_mark(kind, x + 5, y, 5, "")
            x += canvas.text(x + 14, y, text, 10.5) + 28
        canvas.text(x, y, "larger is hotter", 10.5, _FAINT)
        return y + 16

    def _paint_blocks(self, top: float) -> float:
        canvas, blocks = self.canvas, self.function.blocks
        bars = []
        for block, start, end in self._block_bars():
            frequency = blocks.relative_frequency[block]
            tip = f"bb.{block} runs {format_frequency(frequency)} times per call, in {blocks.loop_depth[block]} loops"
            bars.append(_Bar(start, end, _hex(_block_colour(self._level(frequency))), "", tip))
            for label in (f"bb.{block} \N{MULTIPLICATION SIGN}{format_frequency(frequency)}", f"bb.{block}"):
                if len(label) * _LABEL_SIZE * LETTER_WIDTH + 3 < end - start:
                    ink = "#fff" if self._level(frequency) > 0.65 else INK
                    canvas.text((start + end) / 2, top + 9, label, _LABEL_SIZE, ink, "middle")
                    break
        self._paint_bars(bars, top, 18)
        canvas.text(_LEFT - 6, top + 9, "frequency", 10.5, _FAINT, "end")
        x = _RIGHT + 10 + canvas.text(_RIGHT + 10, top + 9, format_frequency(self.coldest), 10, _FAINT) + 3
        for step in range(10):
            canvas.box(x + 4 * step, top + 4, 4, 10, _hex(_block_colour(step / 9)))
        canvas.text(x + 43, top + 9, f"{format_frequency(self.hottest)} per call", 10, _FAINT)
        return top + 18

    def _paint_rows(self, top: float) -> float:
        canvas, axis, source = self.canvas, self.axis, self.names.source
        canvas.text(_LEFT - 6, top + 13, "row", 10.5, _FAINT, "end")
        if source:
            canvas.text(_LEFT - 6, top + 26, "source line", 10.5, _FAINT, "end")
        step = max(math.ceil(48 / axis.pitch), 1)
        for number in range(axis.first + step // 2, axis.last + 1, step):
            nearby = axis.rows[number : number + step // 2 + 1]
            row = next((row for row in nearby if source and source.own_lines[row]), nearby[0])
            x = self.input_places[row]
            if axis.shows(x):
                canvas.box(x - 0.5, top + 2, 1, 4, _FAINT)
                canvas.text(x, top + 13, str(row), 10, _FAINT, "middle")
                if source and source.own_lines[row]:
                    canvas.text(x, top + 26, str(source.own_lines[row]), 10, INK, "middle")
        return top + (33 if source else 20)

    # One allocation.

    def _paint_panel(
        self, top: float, history: History, places: dict[int, float], groups: dict[int, list[Added]]
    ) -> float:
        canvas, first = self.canvas, self.histories[0]
        x = _LEFT + canvas.text(_LEFT, top + 10, shortened(history.policy, 60), 13, is_bold=True) + 12
        score, against = history.outcome.score, change(history.outcome.score, first.outcome.score)
        label = f"{history.cost.noun} {format_score(score)}"
        canvas.text(x, top + 10, f"{label} ({format_change(against)})" if against else label, 12)
        top += 20
        slots = [root for root in groups if any(self._spans(history.on_stack.get(root, []), places))]
        stack = [[root] for root in slots[:_STACK_LANES]]
        if rest := slots[_STACK_LANES:]:
            stack.append(rest)
        stack_top = top + _LANE * len(self.lanes.registers) + (18 if stack else 0)
        bottom = stack_top + _LANE * len(stack)
        shades = [
            _Bar(start, end, _hex(_mix((255, 255, 255), _block_colour(level), 0.11 * level)))
            for block, start, end in self._block_bars()
            if (level := round(self._level(self.function.blocks.relative_frequency[block]), 1)) > 0.3
        ]
        self._paint_bars(shades, top, bottom - top, 0)
        self._paint_registers(top, history, places, groups)
        if stack:
            canvas.box(_LEFT, stack_top - 9, _RIGHT - _LEFT, 0.6, _FIXED)
            canvas.text(_LEFT - 6, stack_top - 8, "on the stack", 10.5, _FAINT, "end")
            canvas.text(_RIGHT + 10, stack_top - 8, "runs per call", 10, _FAINT)
            canvas.text(_WIDTH - 6, stack_top - 8, "decision", 10, _FAINT, "end")
        for number, roots in enumerate(stack):
            added = [each for root in roots for each in groups[root] if each.kind in (SPILL, RELOAD)]
            self._paint_slots(stack_top + _LANE * number, history, places, roots, added)
        return bottom

    def _spans(self, spans: list[tuple[int, int]], places: dict[int, float]) -> list[tuple[float, float]]:
        return [span for start, end in spans if (span := self.axis.clip(places[start], places[end]))]

    def _paint_registers(
        self, top: float, history: History, places: dict[int, float], groups: dict[int, list[Added]]
    ) -> None:
        names, code = self.names, history.outcome.code
        bars = self._fixed_bars()
        for register, (physical, spans) in history.assigned.items():
            root = history.roots[register]
            colour = self.colours.get(root, _UNTOUCHED)
            shown = self._spans(spans, places)
            label = names.short(root) if shown else ""
            place = names.describe_definition(root) if shown else None
            held = f"{history.range_name(register)} in {names.physical(physical)}"
            tip = f"{held}, {place}" if place else held
            for lane in self.lanes.of(physical):
                bars[lane] += [_Bar(*span, colour, label, tip) for span in shown]
        marks: dict[int, list[Added]] = {lane: [] for lane in bars}
        for added in (each for group in groups.values() for each in group if each.kind in (COPY, REMAT)):
            operands = range(code.first_operand[added.row], code.operand_end[added.row])
            # A folded load has no register of its own, and is shown at its reader's first.
            operand = next(
                (each for each in operands if code.operand_flags[each] & DEF), next(iter(operands), NONE)
            )
            for lane in self.lanes.of(code.physical[operand])[:1] if operand != NONE else ():
                marks[lane].append(added)
        for number, lane in enumerate(self.lanes.registers):
            y = top + _LANE * number
            self.canvas.text(_LEFT - 6, y + _LANE / 2, names.physical(lane), 10.5, INK, "end")
            if not self.axis.is_crowded:
                self._paint_calls(lane, y)
            self._paint_bars(bars[lane], y + (_LANE - _BAR) / 2, _BAR)
            self._paint_marks(marks[lane], places, y + _LANE / 2)

    def _paint_calls(self, lane: int, top: float) -> None:
        clobbers = list(self.function.liveness.clobbers)
        calls = zip(clobbers[::2], clobbers[1::2], strict=True)
        places = {
            self.input_places[slot // 4] for slot, mask in calls if not self.function.preserves(mask, lane)
        }
        for x in {int(x // 3): x for x in sorted(places) if self.axis.shows(x)}.values():
            self.canvas.box(x - 0.5, top, 1, _LANE, _FAINT)

    def _fixed_bars(self) -> dict[int, list[_Bar]]:
        function, liveness = self.function, self.function.liveness
        bars: dict[int, list[_Bar]] = {lane: [] for lane in self.lanes.registers}
        by_unit = dict(zip(liveness.fixed_units, liveness.fixed_segments, strict=True))
        for lane in () if self.axis.is_crowded else bars:
            slots = list(by_unit.get(function.registers.units[lane][0], ()))
            bars[lane] = [_Bar(*span, _FIXED) for span in self._slot_spans(slots)]
        return bars

    def _slot_spans(self, segments: list[int]) -> list[tuple[float, float]]:
        """For segments as a trace has them."""
        rows = [(start // 4, end // 4) for start, end in zip(segments[::3], segments[1::3], strict=True)]
        return self._spans(rows, self.input_places)

    def _paint_slots(
        self, top: float, history: History, places: dict[int, float], roots: list[int], added: list[Added]
    ) -> None:
        canvas, middle, is_single = self.canvas, top + _LANE / 2, len(roots) == 1
        label = self.names.short(roots[0]) if is_single else f"{len(roots)} others"
        canvas.text(_LEFT - 6, middle, label if len(label) <= 13 else f"{label[:12]}~", 10.5, INK, "end")
        colour = self.colours.get(roots[0], _UNTOUCHED) if is_single else _OTHER
        tip = f"{self.names.root(roots[0]) if is_single else label} on the stack"
        spans = [span for root in roots for span in self._spans(history.on_stack[root], places)]
        if is_single:
            whole = list(self.function.liveness.segments[roots[0]])
            self._paint_bars([_Bar(*span, colour) for span in self._slot_spans(whole)], middle - 0.5, 1, 0)
        self._paint_bars([_Bar(*span, colour, "", tip) for span in spans], middle - 2.5, 5, 0)
        self._paint_marks(added, places, middle)
        for x, kind in ((_RIGHT + 14, SPILL), (_RIGHT + 72, RELOAD)):
            self._paint_mark(kind, x, middle, 3.5, "")
            total = sum(each.frequency for each in added if each.kind == kind)
            canvas.text(x + 7, middle, format_frequency(total), 10)
        if is_single and added:
            cause = costliest(added, Event.cause).cause()
            canvas.text(_WIDTH - 6, middle, "none" if cause is None else str(cause), 10, INK, "end")

    # Shapes.

    def _paint_bars(self, bars: list[_Bar], top: float, height: float, gap: float = 0.8) -> None:
        joined: list[_Bar] = []
        crowded = self.axis.is_crowded
        for bar in sorted(bars):
            last = joined[-1] if joined else None
            if last and bar.colour == last.colour and bar.start <= last.end + (1.5 if crowded else 0.3):
                are_slivers = bar.end - bar.start < 2 and (last.end - last.start < 2 or last.tip == _SEVERAL)
                if bar.tip == last.tip or (crowded and are_slivers):
                    named = last if bar.tip == last.tip else last._replace(label="", tip=_SEVERAL)
                    joined[-1] = named._replace(end=max(last.end, bar.end))
                    continue
            if not last or bar.end > last.start + 0.7:
                joined.append(bar)
        for start, end, colour, label, tip in joined:
            width = end - start
            self.canvas.box(
                start, top, max(width - gap, 1) if width > 3 else max(width, 1), height, colour, tip
            )
            room = int((width - 8) / (_LABEL_SIZE * LETTER_WIDTH))
            for text in (label, label.partition("/")[0]):
                if 0 < len(text) <= room:
                    self.canvas.text(start + width / 2, top + height / 2, text, _LABEL_SIZE, INK, "middle")
                    break

    def _paint_marks(self, added: list[Added], places: dict[int, float], y: float) -> None:
        cells: dict[tuple[int, str], Added] = {}
        for each in sorted(added, key=lambda each: each.frequency):
            cells[int(places[each.row] // _MARK_PITCH), each.kind] = each
        for each in sorted(cells.values(), key=lambda each: each.frequency):
            tip = (
                f"{describe_added(self.names, each)}; runs {format_frequency(each.frequency)} times per call"
            )
            self._paint_mark(each.kind, places[each.row], y, 2.8 + 3.4 * self._level(each.frequency), tip)

    def _paint_mark(self, kind: str, x: float, y: float, size: float, tip: str) -> None:
        colour, shape = _MARKS[kind]
        self.canvas.polygon([(x + size * dx, y + size * dy) for dx, dy in shape], colour, "#fff", tip)
