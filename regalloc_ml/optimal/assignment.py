"""Turn a solution into code: follow each read back to where its value came from, and give each web a register.

A web is all the places of one value that must be the same register. The model has only counted the webs in each pool,
so where loops make them overlap in a circle there may be no coloring.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from librt.vecs import vec
from mypy_extensions import i64

from regalloc_ml.machine.code import Code
from regalloc_ml.machine.numbers import Partition
from regalloc_ml.optimal.frames import members
from regalloc_ml.optimal.model import AllocationModel, IntervalEvent, Option, Pool
from regalloc_ml.optimal.problem import Access, LocalInterval
from regalloc_ml.optimal.program import ONE, IntegerProgram, Sum
from regalloc_ml.optimal.restriction import Restriction
from regalloc_ml.refine.model.colors import Color
from regalloc_ml.refine.model.importer import Importer
from regalloc_ml.refine.model.ranges import (
    COPY_TO,
    NOWHERE,
    READS,
    RELOAD,
    REMATERIALIZE,
    SPILL,
    BlockPlacement,
)
from regalloc_ml.refine.model.rewriter import Rewriter
from regalloc_ml.refine.model.timeline import Step

# An interval in one pool, after so many of its events.
Place: TypeAlias = tuple[LocalInterval, int, Pool]


class Placements(NamedTuple):
    """In refining's terms: how each use is served, and by live block, the records that add instructions."""

    services: dict[int, int]
    records: list[tuple[int, int, Color, Step, int]]

    def rewrite(self, importer: Importer) -> Code:
        values = importer.values
        for value in values.all:
            if value.live_blocks:
                values.focus(value)
                values.detail(value)
        for live_block in values.live_blocks:
            live_block.placement = BlockPlacement(NOWHERE, NOWHERE)
        for number, *record in self.records:
            values.live_blocks[number].placement.add(*record)
        for use, service in self.services.items():
            importer.solution.service[use] = service
        return Rewriter(
            importer, vec[i64]([int(len(value.live_blocks) > 0) for value in values.all])
        ).rewrite()


class Webs:
    def __init__(self, restriction: Restriction, model: AllocationModel, values: Sequence[int]) -> None:
        self._restriction, self._model, self._values = restriction, model, values
        # Whether a coloring was found that makes all the identities true.
        self.is_as_priced = False
        self._places: dict[Place, int] = {}
        self._waiting: list[Place] = []
        self._points: list[range] = []
        self._joined: list[tuple[int, int]] = []
        # The two sides of each copy that was priced as an identity, and how often it runs.
        self._copies: list[tuple[int, int, float]] = []
        self._services: dict[int, int] = {}
        self._served: dict[int, int] = {}
        # An interval, the kind of record, its place, its gap, and for a copy the place that it reads.
        self._moves: list[tuple[LocalInterval, int, int, Step, int]] = []
        for part in model.problem.parts:
            for step in part.instructions:
                self._serve(
                    step, next(each for each in model.options[step] if values[each.chosen]), part.frequency
                )
            for interval in part.intervals:
                self._store(interval)
        while self._waiting:
            self._follow(self._waiting.pop())

    def _is_set(self, variables: Sum) -> bool:
        return any(self._values[variable] for variable in variables)

    def _need(self, *place: *Place) -> int:
        if place not in self._places:
            self._places[place] = len(self._points)
            self._points.append(range(0))
            self._waiting.append(place)
        return self._places[place]

    def _read(self, read: Access, step: Step) -> int:
        events = self._model.courses[read.interval].events
        at = next(at for at, event in enumerate(events) if event.step == step)
        present = (*events[at].stays.items(), *events[at].arrives.items())
        pool = next(pool for pool, variable in present if pool & read.colors and self._values[variable])
        return self._need(read.interval, at + 1, pool)

    def _serve(self, step: Step, option: Option, frequency: float) -> None:
        restriction, variant = self._restriction, option.variant
        read = {each.interval: self._read(each, step) for each in variant.reads}
        written = {}
        for write, pools in zip(variant.writes, option.results, strict=True):
            pool = next(pool for pool, variable in pools.items() if self._values[variable])
            place = written[write.interval] = self._need(write.interval, 0, pool)
            self._points[place] = range(2 * step + 1 - write.is_early_clobber, 2 * step + 2)
            if write.tied:
                read[write.tied] = self._read(Access(write.tied, pool), step)
                if variant.is_identity:
                    self._copies.append((read[write.tied], place, frequency))
                else:
                    self._joined.append((read[write.tied], place))
        for use in restriction.uses[step]:
            if variant.service and variant.service[0] == use.number:
                self._services[use.number] = variant.service[1]
            elif use.kind == READS:
                self._served[use.number] = read[restriction.read[use.number]]
            else:
                self._served[use.number] = written[restriction.written[use.number]]

    def _store(self, interval: LocalInterval) -> None:
        course, segment = self._model.courses[interval], self._restriction.origins[interval][1]
        if segment and self._is_set(course.spills):
            pool = next(pool for pool, variables in course.born.items() if self._is_set(variables))
            self._moves.append((interval, SPILL, self._need(interval, 0, pool), segment.first_gap, 0))

    def _follow(self, place: Place) -> None:
        (interval, count, pool), number, courses = place, self._places[place], self._model.courses
        if count == 0:
            if interval.before is not None:
                self._points[number] = range(2 * interval.start + 1, 2 * interval.start + 2)
                self._joined += [
                    (number, self._need(each, len(courses[each].events), pool)) for each in interval.before
                ]
            return
        event = courses[interval].events[count - 1]
        stayed = [each for each, variable in event.stays.items() if self._values[variable]]
        self._points[number] = range(event.first if pool in stayed else 2 * event.step, 2 * event.step + 1)
        if pool in stayed:
            self._joined.append((number, self._need(interval, count - 1, pool)))
        elif (kind := self._arrival(interval, event, bool(stayed))) == COPY_TO:
            self._moves.append((interval, kind, number, event.step, self._need(interval, count, stayed[0])))
        else:
            self._moves.append((interval, kind, number, event.step, 0))

    def _arrival(self, interval: LocalInterval, event: IntervalEvent, has_stayed: bool) -> int:
        if interval.remat is not None and (
            interval.remat < self._model.problem.copy or self._is_set(event.remats)
        ):
            return REMATERIALIZE
        return COPY_TO if has_stayed and not self._is_set(event.reloads) else RELOAD

    def placements(self, deadline: float) -> Placements | None:
        """None if no coloring is found."""
        if (colors := self._color(deadline)) is None:
            return None
        records = []
        for interval, kind, place, gap, origin in self._moves:
            live_block, segment = self._restriction.origins[interval]
            source = (
                colors[origin]
                if kind == COPY_TO
                else segment.source
                if segment and kind == REMATERIALIZE
                else 0
            )
            records.append((live_block.number, kind, colors[place], gap, source))
        return Placements(
            self._services | {use: colors[place] for use, place in self._served.items()}, records
        )

    def _color(self, deadline: float) -> list[Color] | None:
        """By place. This is a second, small program: each web has one color, and webs that meet have different ones."""
        partition = Partition(len(self._points))
        for first, second in self._joined:
            partition.join(first, second)
        partition.number()
        webs = list(partition.classes)
        meeting: dict[Pool, dict[int, set[int]]] = collections.defaultdict(
            lambda: collections.defaultdict(set)
        )
        for (_, _, pool), place in self._places.items():
            for point in self._points[place]:
                meeting[pool][point].add(webs[place])
        program, has = IntegerProgram(), dict[int, dict[Color, int]]()
        for pool, by_point in meeting.items():
            cliques = sorted(
                {tuple(sorted(each)) for each in by_point.values()}, key=lambda each: (-len(each), each)
            )
            saved = self._model.saved.get(pool)
            colors = members(pool)[: len(cliques[0]) + 2 if saved is None else self._values[saved]]
            # Colors are interchangeable, so the webs of one clique may have theirs at once.
            has |= {web: {color: ONE} for web, color in zip(cliques[0], colors, strict=False)}
            for clique in cliques:
                for web in clique:
                    if web not in has:
                        has[web] = dict(zip(colors, program.one_of([0.0] * len(colors)), strict=True))
                for color in colors:
                    program.at_most([has[web][color] for web in clique if color in has[web]], [ONE])
        missed = [program.variable(frequency) for _, _, frequency in self._copies]
        for (first, second, _), is_missed in zip(self._copies, missed, strict=True):
            other = has[webs[second]]
            for color, variable in has[webs[first]].items():
                program.at_most([variable], [is_missed, *([other[color]] if color in other else [])])
        values = program.minimize(deadline, sum(frequency for _, _, frequency in self._copies)).values
        if values is None:
            return None
        self.is_as_priced = not any(values[variable] for variable in missed)
        return [next(color for color, variable in has[web].items() if values[variable]) for web in webs]
