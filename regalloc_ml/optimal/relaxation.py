"""The problem whose optimum is a bound: every allocation gives one of its solutions, at no higher cost.

The work model prices code after LLVM has removed and sunk copies, so this describes the finished code. There the two
sides of a copy are one value, and an instruction reads it from whichever register has it. Beyond that it errs low:

- An operand may be in any register of its bank, and a result may overwrite what an early clobber still reads.
- Copies may form cycles. A rematerialization and a folded load need their operands live, but in no register.
- Inline assembly, stack maps, undefined values and registers without a color cost nothing.
- Blocks that are left out cost only what `floor` gives, and leave each value wherever the others like it.
"""

import enum
import math
from collections.abc import Collection

from regalloc_ml.cost.model import CostModel
from regalloc_ml.machine.flags import COPY, DEF, LANDING_PAD, SUBREG_TO_REG, TIED, TIED_SHIFT
from regalloc_ml.machine.function import Function
from regalloc_ml.machine.numbers import NONE, Block, Form, Operand, Row
from regalloc_ml.optimal.flow import FIRST_VIRTUAL, PHYSICAL, Flow, Fold, Name, Names, Role
from regalloc_ml.optimal.frames import ColorSet, FrameChoices, members
from regalloc_ml.optimal.prices import FormPrices
from regalloc_ml.optimal.problem import Access, BlockProblem, LocalInterval, Problem, Variant, divided
from regalloc_ml.refine.model.colors import EVERY_COLOR, MAX_COLORS


class Naming(enum.Enum):
    """Which registers are pools of their own. The more there are, the higher is the bound and the longer it takes."""

    # Only banks, calls and the prologue tell registers apart. This is optimal spilling without assignment.
    NONE = enum.auto()
    # Those that the input names, such as the arguments.
    FIXED = enum.auto()
    ALL = enum.auto()


class Relaxation:
    """All costs are for one call of the function."""

    def __init__(self, function: Function, cost: CostModel) -> None:
        self.function, self.flow = function, Flow(function, cost.sees_finished_code)
        self.prices, flow, table = FormPrices(function, cost), self.flow, function.forms.spill_code
        self.spill = min((self.prices[form] for form in table[1::3]), default=0.0)
        self.reload = min((self.prices[form] for form in table[2::3]), default=0.0)
        self.blocked = [0] * (2 * function.row_count)
        read = written = 0
        for row, effect in flow.effects.items():
            is_certain = effect.role is Role.PLAIN and row not in flow.erasable
            self.blocked[2 * row + 1] = effect.lost | (effect.writes & PHYSICAL if is_certain else 0)
            read, written = read | effect.reads & PHYSICAL, written | effect.writes & PHYSICAL | effect.lost
        self.frames = FrameChoices(function, cost, written, unpriced=read, errs_low=True)
        self._has_other_slots = any(
            effect.role is Role.OPAQUE for effect in flow.effects.values()
        ) or not all(flow.colors.of_class(each) for each in function.code.register_class)
        self._floors = {block: self._floor_of(block) for block in flow.rows}
        self.aliases: dict[Block, dict[Name, Name]] = {}
        self.tree: dict[Block, Block] = {}
        self._find_aliases()

    def floor(self, without: Collection[Block] = ()) -> float:
        """What the other blocks' own instructions cost at least."""
        return math.fsum(price for block, price in self._floors.items() if block not in without)

    def least_frame(self) -> float:
        return min(choice.price for choice in self.frames.choices((), (True, False)))

    def _floor_of(self, block: Block) -> float:
        flow, prices = self.flow, self.prices
        return prices.frequency[block] * math.fsum(
            min([self.own_price(row), *(prices[fold.template] for fold in flow.effects[row].folds)])
            for row in flow.rows[block]
            if flow.effects[row].role not in (Role.ALIAS, Role.COPY)
            and (row not in flow.erasable or row in flow.repeated)
        )

    def own_price(self, row: Row) -> float:
        code = self.function.code
        if self.flow.effects[row].role is Role.OPAQUE and (
            code.flags[row] & (COPY | SUBREG_TO_REG) or code.is_identity_move(row)
        ):
            return 0.0
        price = self.prices.of_remat(row)
        return min(price, self.spill) if code.flags[row] & COPY else price

    def remat_spill(self, row: Row) -> float:
        """Some constants can be stored outright."""
        forms = self.function.forms
        folds = (
            self.flow.effects[row].folds
            or forms.fallback[row] != NONE
            or self.function.code.flags[row] & COPY
        )
        return self.spill + (0.0 if folds else self.prices[row])

    def _find_aliases(self) -> None:
        """A copy sinks only into a block with one predecessor. So two variables are one value only down such a tree."""
        blocks, flow = self.function.blocks, self.flow
        waiting = [
            (block, block, dict[Name, Name]()) for block in flow.rows if len(blocks.predecessors[block]) != 1
        ]
        while waiting:
            block, root, aliases = waiting.pop()
            self.aliases[block], self.tree[block], aliases = aliases, root, dict(aliases)
            for row in flow.rows[block]:
                effect = flow.effects[row]
                given = {}
                if effect.role is Role.ALIAS:
                    # A group has the negated row of the copy that began it, which is no variable's name.
                    group = aliases.setdefault(effect.reads.bit_length() - 1, -row)
                    given = dict.fromkeys(members(effect.writes), group)
                for name in members(effect.writes):
                    aliases.pop(name, None)
                aliases |= given
            heirs = (each for each in blocks.successors[block] if len(blocks.predecessors[each]) == 1)
            waiting += [(heir, root, aliases) for heir in heirs]

    def bank_of(self, name: Name) -> ColorSet:
        code = self.function.code
        colors = 1 << name
        if name >= FIRST_VIRTUAL:
            colors = self.flow.colors.of_class(code.register_class[name - FIRST_VIRTUAL])
        return sum(bank for bank in self.frames.banks if bank & colors)

    def size(self, block: Block) -> int:
        """About how many events its intervals have."""
        flow = self.flow
        events = 2 * flow.live_out[block].bit_count()
        for row in flow.rows[block]:
            effect = flow.effects[row]
            events += (flow.live[row] if effect.lost else effect.reads).bit_count()
        return events

    def problem(self, chosen: Collection[Block], naming: Naming) -> Problem:
        blocks, frames = self.function.blocks, self.frames
        walks = {block: _BlockWalk(self, block) for block in self.flow.rows if block in chosen}
        for block, walk in walks.items():
            for earlier in (walks[each] for each in blocks.predecessors[block] if each in walks):
                for interval, name in walk.entering.items():
                    if (left := earlier.current.get(name)) and interval.before is not None:
                        interval.before.append(left)
                        left.is_live_out = True
        apart = {frames.optional, frames.always_saved}
        for walk in walks.values():
            walk.add_gaps()
            apart |= {self.flow.effects[row].lost for row in self.flow.rows[walk.block]}
            apart |= {1 << color for color in members(walk.named)} if naming is Naming.FIXED else set()
        apart |= {1 << color for color in range(MAX_COLORS)} if naming is Naming.ALL else set()
        counts_slots = len(walks) == len(self.flow.rows) and not self._has_other_slots
        pools = divided([bank for bank in frames.banks if bank], apart)
        copy = self.prices[self.function.forms.copy]
        return Problem(
            [walk.part for walk in walks.values()], pools, frames.banks, frames, copy, True, counts_slots
        )


class _BlockWalk:
    """Describes one block. A variable that `current` lacks is undefined, and can be anywhere at no cost."""

    def __init__(self, whole: Relaxation, block: Block) -> None:
        self.whole, self.flow, self.code, self.block = whole, whole.flow, whole.function.code, block
        blocks = whole.function.blocks
        self.part = BlockProblem(
            blocks.start[block], blocks.end[block], whole.prices.frequency[block], whole.frames.runs[block]
        )
        self.current: dict[Name, LocalInterval] = {}
        # The intervals that are live into the block, each with one of its variables.
        self.entering: dict[LocalInterval, Name] = {}
        # By variable: the one instruction that defines it, if that may be repeated or folded, and up to which row.
        self._sources: dict[Name, tuple[Row, Row]] = {}
        self.named: ColorSet = 0
        self._written_at: dict[Name, Row] = {}
        self._enter()
        for row in self.flow.rows[block]:
            self._add(row)

    def _interval(self, start: Row, name: Name) -> LocalInterval:
        whole = self.whole
        interval = LocalInterval(start, 0, whole.blocked, spill=whole.spill, reload=whole.reload)
        self.part.intervals.append(interval)
        return self._widen(interval, name)

    def _widen(self, interval: LocalInterval, name: Name) -> LocalInterval:
        interval.colors |= self.whole.bank_of(name)
        if name >= FIRST_VIRTUAL:
            described = self.whole.function.registers.classes[self.code.register_class[name - FIRST_VIRTUAL]]
            interval.slots[name - FIRST_VIRTUAL] = described.spill_size
        return interval

    def _enter(self) -> None:
        flow, whole, block, start = self.flow, self.whole, self.block, self.part.start
        blocks, aliases = whole.function.blocks, whole.aliases.get(block, {})
        if len(blocks.predecessors[block]) == 0 or blocks.flags[block] & LANDING_PAD:
            given = {flow.colors.overlapped[register] for register in blocks.live_in_registers[block]}
            arguments = [name for name in members(flow.live_in[block] & PHYSICAL) if 1 << name in given]
            self.current = {name: self._interval(start, name) for name in arguments}
            self.part.instructions[start] = [
                Variant(0.0, writes=[self._access(name, self.current[name]) for name in arguments])
            ]
        groups: dict[int, LocalInterval] = {}
        sources: dict[Name, Row] = {}
        for name in members(flow.live_in[block] & ~PHYSICAL):
            if not (reaching := flow.reaching(block, name)):
                continue
            group = aliases.get(name, name)
            if group not in groups:
                groups[group] = self._interval(start, name)
                groups[group].before, self.entering[groups[group]] = [], name
            self.current[name] = groups[group]
            sources |= {name: reaching[0]} if len(reaching) == 1 else {}
        for name, group in aliases.items():
            if group in groups:
                self._widen(groups[group], name)
        for name, interval in self.current.items():
            self._widen(interval, name)
        for name, source in sources.items():
            self._note_source(name, source, start)

    def _note_source(self, name: Name, source: Row, start: Row) -> None:
        """A source can be repeated while the variable and its own operands live, and a copy sinks up to a call."""
        flow, whole, effect = self.flow, self.whole, self.flow.effects[source]
        if not flow.is_source(source):
            return
        sinks = effect.role is Role.CONSTANT and not flow.can_repeat(source)
        is_below = start != source and whole.tree.get(self.code.block[source]) == whole.tree.get(self.block)
        if sinks and not is_below:
            return
        needed: Names = effect.reads | 1 << name
        until = start
        for row in (row for row in [*flow.rows[self.block], self.part.end] if row > start):
            if needed & ~(flow.live_out[self.block] if row == self.part.end else flow.live[row]):
                break
            until = row
            if row != self.part.end and (
                flow.effects[row].writes & needed or (sinks and flow.effects[row].lost)
            ):
                break
        self._sources[name] = source, until
        interval = self.current[name]
        if (sinks or flow.can_repeat(source)) and until > start:
            price, stored = whole.prices.of_remat(source), whole.remat_spill(source)
            inputs = [self.current[each] for each in members(effect.reads) if each in self.current]
            if interval.remat is not None and interval.remat_spill is not None:
                # It stands for several variables with a source each, and gets the best of all.
                price, stored, inputs = min(price, interval.remat), min(stored, interval.remat_spill), []
            interval.remat, interval.remat_spill, interval.remat_inputs = price, stored, inputs
            interval.remat_until = max(until, interval.remat_until)

    def _access(self, name: Name, interval: LocalInterval, tied: LocalInterval | None = None) -> Access:
        if name >= FIRST_VIRTUAL:
            return Access(interval, EVERY_COLOR if tied is None else self.whole.bank_of(name), tied)
        self.named |= 1 << name
        return Access(interval, 1 << name)

    def _add(self, row: Row) -> None:
        flow, effect, current = self.flow, self.flow.effects[row], self.current
        results: dict[Name, LocalInterval] = {}
        if effect.role is Role.ALIAS:
            if source := current.get(effect.reads.bit_length() - 1):
                results = {name: self._widen(source, name) for name in members(effect.writes)}
        else:
            if effect.role is Role.OPAQUE:
                variants = [Variant(self.whole.own_price(row))]
            else:
                results = {name: self._interval(row, name) for name in members(effect.writes)}
                variants = self._variants(row, results)
            self.part.instructions[row] = variants + [Variant(0.0)] * (row in flow.erasable)
        if effect.role is Role.PLAIN and row not in flow.erasable:
            for name in members(effect.reads & PHYSICAL):
                self._reserve(name, row)
        for name in members(effect.writes | effect.lost):
            self._written_at[name] = row
            current.pop(name, None)
            if name not in members(effect.reads) or effect.role is not Role.ALIAS:
                self._sources.pop(name, None)
        current |= results
        if results and flow.is_source(row) and (name := flow.name(self.code.first_operand[row])) != NONE:
            self._note_source(name, row, row)

    def _reserve(self, name: Name, row: Row) -> None:
        """From where the input fills a physical register to this row, which reads it, no other value can be there."""
        if name in self.current and name in self._written_at:
            shared = self.current[name].shared
            for point in range(2 * self._written_at[name] + 2, 2 * row):
                self.whole.blocked[point] |= 1 << name
                shared[point] = shared.get(point, 0) | 1 << name

    def _variants(self, row: Row, results: dict[Name, LocalInterval]) -> list[Variant]:
        flow, whole, effect = self.flow, self.whole, self.flow.effects[row]
        plain = self._variant(row, results, Fold(0, NONE, row))
        plain.price = whole.prices.of_remat(row)
        variants = [plain]
        for fold in effect.folds:
            folded = flow.name(self.code.first_operand[row] + members(fold.positions)[0])
            source, until = self._sources.get(folded, (NONE, NONE))
            if fold.load == NONE or folded not in self.current or (fold.load == source and row <= until):
                variants.append(self._variant(row, results, fold))
        if effect.role in (Role.COPY, Role.CONSTANT):
            # A copy may also become a spill, a reload, or an identity.
            (result,) = results.values()
            variants.append(Variant(whole.spill, plain.reads, stores=[result]))
            for read in plain.reads:
                variants.append(Variant(whole.reload, writes=plain.writes, loads=[read.interval]))
                variants.append(Variant(0.0, writes=[Access(result, read.interval.colors, read.interval)]))
            if effect.reads and not plain.reads:
                plain.price = 0.0
        return variants

    def _variant(self, row: Row, results: dict[Name, LocalInterval], fold: Fold) -> Variant:
        """The input's operands that the template lacks have gone to memory, or are gone."""
        flow, code, current = self.flow, self.code, self.current
        first, end = code.first_operand[row], code.operand_end[row]
        kept = self._kept(row, fold.template)
        folded = (
            flow.name(first + members(fold.positions)[0]) if fold.positions and fold.load == NONE else NONE
        )
        variant = Variant(self.whole.prices[fold.template])
        updated: set[Name] = set()
        written: set[Name] = set()
        for operand in range(first, end):
            name, is_result = flow.name(operand), code.operand_flags[operand] & DEF
            is_read = name in current and code.operand_reads(operand)
            if name == NONE or (operand not in kept and name != folded):
                continue
            if operand not in kept:
                variant.loads += [current[name]] if is_read else []
                variant.stores = [results[name]] if is_result else variant.stores
            elif is_read and name >= FIRST_VIRTUAL and (is_result or kept[operand] == name):
                updated.add(name)
            elif is_read:
                variant.reads.append(self._access(name, current[name]))
            if operand in kept and is_result:
                written.add(name)
        variant.loads = list(dict.fromkeys(variant.loads))
        variant.writes = [
            self._access(name, results[name], current[name] if name in updated else None)
            for name in sorted(written)
        ]
        return variant

    def _kept(self, row: Row, form: Form) -> dict[Operand, Name]:
        """The input's operands that a form has, each with the variable that it is tied to there, or NONE."""
        code, first = self.code, self.code.first_operand[row]
        models = range(code.first_operand[form], code.operand_end[form])
        operands = list(models) if form == row else [first + code.virtual[model] for model in models]
        inside = [operand if first <= operand < code.operand_end[row] else NONE for operand in operands]
        # A template names physical registers itself.
        kept = {
            operand: NONE for operand in range(first, code.operand_end[row]) if code.virtual[operand] == NONE
        }
        for model, operand in zip(models, inside, strict=True):
            flags = code.operand_flags[model]
            other = inside[flags >> TIED_SHIFT] if flags & TIED else NONE
            if operand != NONE and kept.get(operand, NONE) == NONE:
                kept[operand] = NONE if other == NONE else self.flow.name(other)
        return kept

    def add_gaps(self) -> None:
        """A value arrives just before it is read, before a call, or at the block's exit."""
        part = self.part
        for step, variants in part.instructions.items():
            for variant in variants:
                for interval in variant.operands():
                    interval.gaps.add(step)
        calls = [row for row in self.flow.rows[self.block] if self.flow.effects[row].lost]
        for interval in part.intervals:
            interval.gaps |= {part.end} if interval.is_live_out else set()
            last = max(interval.gaps, default=0)
            interval.gaps.update(row for row in calls if interval.start < row < last)
