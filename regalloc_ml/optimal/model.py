"""Register allocation as a program in whole numbers. Each `require(left, right)` is a rule: sum(left) <= sum(right).

The model counts registers and does not name them. Registers that nothing tells apart form a *pool*, and the variables
say how many registers of each pool hold a value. So a value may be in several registers, and in its slot too.

Between two *events* of an interval, which are its reads and its gaps, a value can only stay or be dropped. At a gap it
may also arrive in a pool: by a copy, a reload or a rematerialization. It is stored, if at all, where its interval
starts. That loses nothing, since all of a block runs equally often, and later loads and earlier stores free registers.

A relaxed problem lets a value be *in transit* between two events: in some register, of no pool in particular. That
stands for all the copies that real code could make there, and the value pays for one as it arrives.
"""

import bisect
import collections
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from regalloc_ml.optimal.frames import ColorSet
from regalloc_ml.optimal.problem import Access, BlockProblem, LocalInterval, Problem, Variant
from regalloc_ml.optimal.program import ONE, IntegerProgram, Sum, Variable
from regalloc_ml.refine.model.timeline import Point, Step

Pool: TypeAlias = ColorSet
# How many registers of each pool hold a value.
Counts: TypeAlias = dict[Pool, Sum]


class IntervalEvent(NamedTuple):
    """What stayed from the point `first` up to this step, and what arrives in its gap."""

    first: Point
    step: Step
    stays: dict[Pool, Variable]
    kept: Sum
    arrives: dict[Pool, Variable]
    reloads: Sum
    remats: Sum


@dataclass
class Course:
    """The variables of one interval. `held` is 1 if the value is in any register, and `stored` if it is in its slot."""

    born: Counts = field(default_factory=dict)
    held: Sum = field(default_factory=list)
    stored: Sum = field(default_factory=list)
    spills: Sum = field(default_factory=list)
    events: list[IntervalEvent] = field(default_factory=list)
    borrowed: Sum | None = None
    # By step: the variants that need it in a register, how many they need in some pools, and those that they overwrite.
    needed: dict[Step, Sum] = field(default_factory=dict)
    reads: dict[Step, dict[tuple[Pool, ...], Sum]] = field(default_factory=dict)
    overwritten: dict[Step, Counts] = field(default_factory=dict)
    # By step: the variants that read its slot.
    folded: dict[Step, Sum] = field(default_factory=dict)
    # At the block's exit.
    last: Counts = field(default_factory=dict)
    last_held: Sum = field(default_factory=list)


class Option(NamedTuple):
    """A variant, whether it is chosen, and for each of its results, in which pool."""

    variant: Variant
    chosen: Variable
    results: list[dict[Pool, Variable]]


class AllocationModel:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.program = problem, IntegerProgram()
        self._require, self._variable = self.program.at_most, self.program.variable
        self.courses: dict[LocalInterval, Course] = collections.defaultdict(Course)
        self.options: dict[Step, list[Option]] = {}
        # By callee-saved pool: how many of its registers the prologue saves.
        self.saved: dict[Pool, Variable] = {}
        # By virtual register and the bytes of its slot: the stores to that.
        self._stores: dict[tuple[int, int], Sum] = collections.defaultdict(list)
        # In the present block: the points at which pressure can rise, and what each interval takes there.
        self._points: list[Point] = []
        self._taken: dict[Point, list[Counts]] = {}
        self._choose_frame()
        for part in problem.parts:
            self._add_block(part)
        for part in problem.parts:
            self._connect(part)
        self._pay_for_slots()

    # The frame.

    def _choose_frame(self) -> None:
        """The function has one frame. Blocks outside its prologue have no callee-saved registers and no slots."""
        problem, require = self.problem, self._require
        levels = sorted({part.runs for part in problem.parts})
        used = [
            any(each.colors & bank for part in problem.parts for each in part.intervals)
            for bank in problem.banks
        ]
        choices = list(problem.frames.choices(levels, used))
        self._frames = list(zip(choices, self.program.one_of([each.price for each in choices]), strict=True))
        self._has_frame, self._has_slots, self._has_saves, self._saves = {}, {}, {}, {}
        for level in levels:
            around = [(choice, chosen) for choice, chosen in self._frames if choice.runs >= level]
            self._has_frame[level] = self._up_to([chosen for _, chosen in around])
            self._has_slots[level] = self._up_to([chosen for choice, chosen in around if choice.slot_bytes])
            self._has_saves[level] = self._up_to([chosen for choice, chosen in around if any(choice.counts)])
            for number, bank in enumerate(problem.banks):
                counts = [chosen for choice, chosen in around for _ in range(choice.counts[number])]
                self._saves[level, bank] = self._up_to(counts, bank.bit_count())
        for bank in problem.banks:
            pools = [pool for pool in problem.pools if pool & bank & problem.frames.optional]
            self.saved |= {pool: self._variable(0.0, pool.bit_count()) for pool in pools}
            require([self.saved[pool] for pool in pools], [self._saves[level, bank] for level in levels[:1]])

    def _up_to(self, total: Sum, limit: int = 1) -> Variable:
        variable = self._variable(0.0, limit)
        self._require([variable], total)
        return variable

    def _pay_for_slots(self) -> None:
        """A larger frame can be the cheaper one, but only stores make it larger."""
        if self.problem.counts_slots:
            least = [
                chosen
                for choice, chosen in self._frames
                if choice.slot_bytes > 1
                for _ in range(choice.slot_bytes)
            ]
            used = {slot: self._up_to(stores) for slot, stores in self._stores.items()}
            self._require(least, [variable for (_, size), variable in used.items() for _ in range(size)])

    # Instructions.

    def _add_block(self, part: BlockProblem) -> None:
        steps = {step for interval in part.intervals for step in interval.gaps}
        points = {2 * part.start + 1, *(2 * step for step in steps)}
        for step, variants in part.instructions.items():
            for write in (write for variant in variants for write in variant.writes):
                points |= {2 * step + 1, 2 * step + 1 - write.is_early_clobber}
        self._points, self._taken = sorted(points), {point: [] for point in points}
        for step, variants in part.instructions.items():
            # Each instruction takes exactly one of its forms.
            chosen = self.program.one_of([part.frequency * variant.price for variant in variants])
            self.options[step] = [
                self._add_variant(step, *each) for each in zip(variants, chosen, strict=True)
            ]
        for interval in part.intervals:
            self._add_interval(part, interval)
        for interval in part.intervals:
            for operand in interval.remat_inputs:
                self._supply(part, operand, self.courses[interval].events)
        self._limit_pressure(part)

    def _add_variant(self, step: Step, variant: Variant, chosen: Variable) -> Option:
        """Note what it needs and what it gives. The intervals make the rules of that."""
        for interval in variant.operands():
            self.courses[interval].needed.setdefault(step, []).append(chosen)
        # Operands can share one register, unless each must have a certain one.
        for read in dict.fromkeys(variant.reads):
            by_pools = self.courses[read.interval].reads.setdefault(step, {})
            needs = by_pools.setdefault(self._pools_of(read), [])
            if chosen not in needs or _are_fixed(variant, read):
                needs.append(chosen)
        for interval in variant.loads:
            self.courses[interval].folded.setdefault(step, []).append(chosen)
        for interval in variant.stores:
            self.courses[interval].stored.append(chosen)
            for slot in interval.slots.items():
                self._stores[slot].append(chosen)
        return Option(variant, chosen, [self._add_result(step, write, chosen) for write in variant.writes])

    def _add_result(self, step: Step, write: Access, chosen: Variable) -> dict[Pool, Variable]:
        """A result goes into one pool. A tied one takes a register there from the value that it overwrites."""
        pools, course = self._pools_of(write), self.courses[write.interval]
        result = dict(zip(pools, self.program.one_of([0.0] * len(pools), chosen), strict=True))
        course.held.append(chosen)
        for pool, variable in result.items():
            course.born.setdefault(pool, []).append(variable)
            if write.tied:
                overwritten = self.courses[write.tied].overwritten.setdefault(step, {})
                overwritten.setdefault(pool, []).append(variable)
        if write.is_early_clobber and not write.tied:
            self._take(2 * step, 2 * step, _as_counts(result))
        return result

    def _pools_of(self, access: Access) -> tuple[Pool, ...]:
        colors = access.colors & access.interval.colors
        return tuple(pool for pool in self.problem.pools if pool & colors)

    # Values.

    def _add_interval(self, part: BlockProblem, interval: LocalInterval) -> None:
        require, course, point = self._require, self.courses[interval], 2 * interval.start + 1
        steps = sorted({*course.needed, *interval.gaps, *[part.end] * interval.is_live_out})
        if interval.before is not None:
            # A value enters its block in any registers, in its slot, or both. `_connect` makes that true.
            course.born = _as_counts(self._in_pools(interval.free(point, point), 0.0))
            course.held, course.stored = [self._up_to(_total(course.born))], [self._variable()]
        self._take(point, point, course.born)
        from_registers = []
        for slot in interval.slots.items() if interval.spill is not None else ():
            stores = [
                self._variable(part.frequency * price)
                for price in (interval.spill, interval.remat_spill)
                if price is not None
            ]
            from_registers.append(stores[0])
            self._stores[slot] += stores
            course.spills += stores
        stored = course.stored + course.spills
        for variable in stored:
            require([variable], [self._has_slots[part.runs]])
        for variants in course.folded.values():
            require(variants, stored)

        counts, held, overwritten = course.born, course.held, Counts()
        for step in steps:
            stays, kept = self._stay(part, interval, point, step, counts, held, overwritten)
            event = self._arrive(part, interval, IntervalEvent(point, step, stays, kept, {}, [], []), stored)
            course.events.append(event)
            counts = _as_counts(stays)
            for pool, variable in event.arrives.items():
                counts.setdefault(pool, []).append(variable)
            held, overwritten = kept + event.reloads + event.remats, course.overwritten.get(step, {})
            self._take(2 * step, 2 * step, counts)
            # An instruction finds each of its operands in a register that suits it.
            if step in course.needed:
                require(course.needed[step], held)
            for pools, variants in course.reads.get(step, {}).items():
                require(variants, [variable for pool in pools for variable in counts.get(pool, ())])
            for pool, variables in overwritten.items():
                require(variables, counts.get(pool, ()))
                if not self.problem.is_relaxed and step != steps[-1]:
                    require(counts.get(pool, ()), (), 1)
            point = 2 * step + 1
        course.last, course.last_held = counts, held
        # It is stored from a register, unless it is rematerialized into its slot. Real code may store it later on.
        later = [each for event in course.events for each in event.remats] if self.problem.is_relaxed else []
        for variable in from_registers:
            require([variable], course.held + later)

    def _stay(
        self,
        part: BlockProblem,
        interval: LocalInterval,
        first: Point,
        step: Step,
        counts: Counts,
        held: Sum,
        overwritten: Counts,
    ) -> tuple[dict[Pool, Variable], Sum]:
        """A value stays only where it was, where it is not overwritten, and where nothing else must be."""
        require = self._require
        first += first == 2 * interval.start + 1
        free = interval.free(first, 2 * step) & sum(counts)
        stays, kept = self._in_pools(free, 0.0), self._up_to(held)
        for pool, variable in stays.items():
            require([variable, *overwritten.get(pool, ())], counts[pool])
        taken = _as_counts(stays)
        if self.problem.is_relaxed:
            pools = [pool for pool in counts if pool & interval.free(first, first)]
            lost = [variable for pool in pools for variable in overwritten.get(pool, ())]
            require([kept, *lost], [variable for pool in pools for variable in counts[pool]])
            # No pool equals this key, so a value in transit counts only toward its bank.
            taken[~interval.colors] = [self._variable()]
        require([kept], _total(taken))
        # This follows from the rules on pressure, but for fractions it is much stronger.
        plain = [
            pool for pool in counts if pool & interval.free(first, first) & ~self.problem.frames.optional
        ]
        if all(pool & self.problem.frames.always_saved for pool in plain):
            require([kept], [self._has_saves[part.runs], *(each for pool in plain for each in counts[pool])])
        self._take(first, 2 * step - 1, taken)
        return stays, [kept]

    def _arrive(
        self, part: BlockProblem, interval: LocalInterval, event: IntervalEvent, stored: Sum
    ) -> IntervalEvent:
        """Each arrival costs a copy, and a reload or a rematerialization pays the rest of its price on top."""
        if event.step not in interval.gaps:
            return event
        require, frequency = self._require, part.frequency
        remat = interval.remat if event.first < 2 * interval.remat_until else None
        least = min(self.problem.copy, interval.reload, interval.reload if remat is None else remat)
        point = 2 * event.step
        colors = interval.free(point, point) & ~(0 if self.problem.is_relaxed else interval.blocked[point])
        event.arrives.update(self._in_pools(colors, frequency * least))
        if stored:
            event.reloads.append(self._variable(frequency * (interval.reload - least)))
            require(event.reloads, stored)
        if remat is not None:
            event.remats.append(self._variable(frequency * (remat - least)))
        arrivals, fills = list(event.arrives.values()), event.reloads + event.remats
        require(fills, arrivals)
        # A copy needs the value in some register.
        require(arrivals, (event.kept + fills) * (colors.bit_count() if self.problem.is_relaxed else 2))
        return event

    def _supply(self, part: BlockProblem, operand: LocalInterval, events: list[IntervalEvent]) -> None:
        """A rematerialization needs its operand in a register at some time since the event before."""
        course = self.courses[operand]
        if course.borrowed is None:
            # It may be fetched for that alone or for a store, which is taken to need no register.
            course.borrowed = [self._variable(part.frequency * operand.reload)]
            self._require(course.borrowed, course.stored + course.spills)
            if operand.remat is not None:
                course.borrowed += [self._variable(part.frequency * operand.remat), *course.spills[1::2]]
        for event in (event for event in events if event.remats):
            present = course.held
            for own in course.events:
                fills = own.reloads + own.remats
                present = own.kept + fills if 2 * own.step < event.first else present + fills
                if own.step >= event.step:
                    break
            self._require(event.remats, present + course.borrowed)

    def _in_pools(self, colors: ColorSet, price: float) -> dict[Pool, Variable]:
        is_relaxed = self.problem.is_relaxed
        pools = (pool for pool in self.problem.pools if pool & colors)
        return {pool: self._variable(price, pool.bit_count() if is_relaxed else 1) for pool in pools}

    def _connect(self, part: BlockProblem) -> None:
        """No instruction stands on an edge: what a block expects, each of its predecessors must leave there."""
        heirs: dict[LocalInterval, list[Course]] = {}
        for interval in part.intervals:
            for earlier in interval.before or ():
                heirs.setdefault(earlier, []).append(self.courses[interval])
        for earlier, courses in heirs.items():
            left = self.courses[earlier]
            for course in courses:
                self._require(course.held, left.last_held)
                self._require(course.stored, left.stored + left.spills)
            for pool in self.problem.pools:
                if expected := [variable for course in courses for variable in course.born.get(pool, ())]:
                    self._require(expected, left.last.get(pool, ()))

    # Registers.

    def _take(self, first: Point, last: Point, counts: Counts) -> None:
        points = self._points
        for point in points[bisect.bisect_left(points, first) : bisect.bisect_right(points, last)]:
            self._taken[point].append(counts)

    def _limit_pressure(self, part: BlockProblem) -> None:
        """At no point does a pool, or a bank, hold more values than it has registers."""
        problem, frames = self.problem, self.problem.frames
        rules: dict[tuple[tuple[Variable, ...], tuple[Variable, ...]], None] = {}
        for taken in self._taken.values():
            for bank in problem.banks:
                pools = [pool for pool in problem.pools if pool & bank]
                present = [
                    counts for counts in taken if ~bank in counts or any(pool in counts for pool in pools)
                ]
                used = {
                    pool: tuple(each for counts in present for each in counts.get(pool, ())) for pool in pools
                }
                saves, plain = (self._saves[part.runs, bank],), bank & ~frames.optional
                for pool in pools:
                    if pool & frames.optional:
                        rules[used[pool], (self.saved[pool],)] = None
                    elif pool & frames.always_saved:
                        rules[used[pool], (self._has_frame[part.runs],) * pool.bit_count()] = None
                    elif len(present) >= pool.bit_count():
                        rules[used[pool], (ONE,) * pool.bit_count()] = None
                rules[sum((used[pool] for pool in pools if pool & frames.optional), ()), saves] = None
                if problem.is_relaxed and len(present) >= plain.bit_count():
                    moving = tuple(each for counts in present for each in counts.get(~bank, ()))
                    rules[sum(used.values(), moving), saves + (ONE,) * plain.bit_count()] = None
        for left, right in rules:
            if left:
                self._require(left, right)


def _are_fixed(variant: Variant, read: Access) -> bool:
    return all(each.colors.bit_count() == 1 for each in variant.reads if each.interval is read.interval)


def _as_counts(variables: dict[Pool, Variable]) -> Counts:
    return {pool: [variable] for pool, variable in variables.items()}


def _total(counts: Counts) -> Sum:
    return [variable for variables in counts.values() for variable in variables]
