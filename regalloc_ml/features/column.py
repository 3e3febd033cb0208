"""What an extra feature is computed from, and the tensors that the extra features add to an observation."""

from collections.abc import Callable
from typing import Any, Final, final

from librt.strings import BytesWriter, write_f32_le, write_i64_le
from librt.vecs import append, vec
from mypy_extensions import i64

from regalloc_ml.greedy.liveness.ranges import LiveInterval
from regalloc_ml.greedy.state import State
from regalloc_ml.machine.numbers import INFINITY, NO_REGISTER, PhysReg, Row, VirtReg

_FLOAT32_MAX: Final = 3.4028234663852886e38


@final
class Scene:
    """Where a decision stands. It holds only until that is answered.

    Attributes:
        subject: The range that it is about, or NONE.
        registers: Those that the first columns of an eviction stand for.
    """

    def __init__(self, state: State, subject: VirtReg, registers: vec[PhysReg]) -> None:
        self.state = state
        self.subject = subject
        self.registers = registers
        self._view: Any = None

    def view(self) -> Any:
        if self._view is None:
            # Late, since it needs NumPy.
            from regalloc_ml.features.view import view_of

            self._view = view_of(self.state, self.subject, list(self.registers))
        return self._view


@final
class Column:
    """One legal answer to an eviction decision, or the range that any other decision is about. Only read it.

    Attributes:
        state: The allocation so far.
        candidate: The range being allocated or queued.
        register: The physical register; 0 (NO_REGISTER) where the column stands for the candidate itself.
        ranges: Those that would be evicted, each once; or the candidate alone.
        cache: For what depends on the input function alone: an episode and all its forks share it.
        number: Its place in an eviction's observation; 0 at any other decision.
    """

    def __init__(
        self,
        state: State,
        candidate: LiveInterval,
        register: PhysReg,
        ranges: list[LiveInterval],
        cache: dict[Any, Any],
        scene: Scene | None = None,
        number: i64 = 0,
        legal: "list[Column] | None" = None,
    ) -> None:
        self.scene = scene or Scene(state, candidate.register, vec[PhysReg]())
        self.state = state
        self.candidate = candidate
        self.register = register
        self.ranges = ranges
        self.cache = cache
        self.number = number
        self._legal = legal

    def __repr__(self) -> str:
        where = self.state.registers.names[self.register] if self.register else "the candidate"
        return f"<Column for {where}: ranges {[interval.register for interval in self.ranges]}>"

    def view(self) -> Any:
        """The allocation so far as a `View`, which is the same object for all columns of a decision."""
        return self.scene.view()

    def legal_columns(self) -> "list[Column]":
        """For a table of the whole decision: an eviction's legal columns. Otherwise this one alone."""
        return [self] if self._legal is None else self._legal

    def rows(self, interval: LiveInterval) -> vec[Row]:
        """The instructions that read or write a range, each once."""
        state, code = self.state, self.state.code
        rows = vec[Row]()
        state.clear_marks()
        for operand in code.operands_of(interval.register):
            if state.mark(code.row[operand]):
                rows = append(rows, code.row[operand])
        return rows


@final
class ExtraObserver:
    """Computes some extra features throughout one episode.

    Args:
        computations: Each feature's function, how many numbers it has in a column or a row, and whether it is a
            table. With 0 it gives a plain number, and otherwise their bytes.
    """

    def __init__(self, computations: list[tuple[Callable[[Column], Any], int, bool]]) -> None:
        self._computations = computations
        self.cache: dict[Any, Any] = {}

    def observe_range(self, state: State, interval: LiveInterval) -> bytes:
        column = Column(state, interval, NO_REGISTER, [interval], self.cache)
        return self.tensors([column], column)

    def observe_nothing(self) -> bytes:
        return self.tensors([None], None)

    def tensors(self, columns: list[Column | None], whole: Column | None) -> bytes:
        """None is a masked column, which holds 0. Tables are computed from `whole`, and are empty without it."""
        writer = BytesWriter()
        for compute, count, is_table in self._computations:
            if is_table:
                rows: bytes = b"" if whole is None else compute(whole)
                write_i64_le(writer, len(rows) // (4 * count))
                writer.write(rows)
                continue
            for column in columns:
                if count:
                    writer.write(bytes(4 * count) if column is None else compute(column))
                else:
                    value = 0.0 if column is None else float(compute(column))
                    write_f32_le(writer, value * INFINITY if abs(value) > _FLOAT32_MAX else value)
        return writer.getvalue()
