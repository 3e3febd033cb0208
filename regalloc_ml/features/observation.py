"""An observation by the names of its features, for advisors, environments and models from elsewhere."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.features.records import read_tables
from regalloc_ml.features.tensor_spec import MASK, TensorSpec, fixed_tensors
from regalloc_ml.support.errors import RegallocError

if TYPE_CHECKING:
    from regalloc_ml.features.view import View

ViewMaker = Callable[[], "View"]

# LLVM's NaN is the largest weight of its decision, divided by itself.
NAN_STAND_IN: Final = 1.0
# Infinity is the weight of a range that cannot be spilled. No true weight is negative, and a large stand-in would
# flatten all others under normalization.
INFINITY_STAND_IN: Final = -1.0
# In these features, this number stands for an infinite weight. It is `HEAVIEST` in ranges.py.
_CAPPED_WEIGHTS: Final = {"use_density": 1e9, "heaviest_rival": 1e9}


def record_type(signature: Sequence[TensorSpec]) -> np.dtype[np.void]:
    """An observation without its tables. A feature has an axis for its columns, if it has any, and then its shape."""
    return np.dtype(
        [
            (spec.name, spec.numpy_type, (spec.columns,) * (spec.columns > 1) + spec.inner_shape)
            for spec in fixed_tensors(signature)
        ]
    )


def made_finite(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """A copy of a feature's values, with the stand-ins."""
    if values.dtype.kind != "f":
        return values.copy()
    is_ordinary = np.abs(values) < _CAPPED_WEIGHTS.get(name, np.inf)
    if is_ordinary.all():
        return values.copy()
    stand_ins = np.where(np.isnan(values), NAN_STAND_IN, INFINITY_STAND_IN)
    return np.where(is_ordinary, values, stand_ins).astype(values.dtype)


class Observation(Mapping[str, Any]):
    """One decision's features by name, as LLVM has them: read-only arrays with an entry for each column, or numbers.

    A table is an array of rows.

    Attributes:
        function: Its name.
        ordinal: Counts the function's decisions of this kind, from 0.
    """

    def __init__(
        self,
        raw: bytes,
        layout: np.dtype[np.void],
        function: str,
        ordinal: int,
        make_view: ViewMaker | None = None,
        tables: Sequence[TensorSpec] = (),
    ) -> None:
        self._record = np.frombuffer(raw, layout, 1)[0]
        self._tables = read_tables(tables, raw, layout.itemsize)[0]
        self._names = (*(layout.names or ()), *self._tables)
        self.function = function
        self.ordinal = ordinal
        self.make_view = make_view

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(f"there is no feature {name!r}; those switched on are {', '.join(self._names)}")
        return self._tables[name] if name in self._tables else self._record[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        legal = f"; legal columns {self.legal}" if MASK in self._names else ""
        return f"<Observation {self.ordinal} of {self.function!r}: {', '.join(self._names)}{legal}>"

    @property
    def legal(self) -> list[int]:
        """The columns that may be answered; for an eviction, in allocation order."""
        mask: NDArray[np.int64] = self[MASK]
        return [int(column) for column in np.flatnonzero(mask)]

    @property
    def candidate(self) -> int:
        """The column of the range being allocated. Answering it evicts nothing, and is not always legal."""
        return len(self[MASK]) - 1

    def arrays(self) -> dict[str, NDArray[Any]]:
        """As an environment gives them: a number has the shape (1,), NaN is 1 and infinity is -1."""
        return {name: made_finite(name, np.atleast_1d(self[name])) for name in self._names}

    def view(self) -> "View":
        """The code, the live ranges and their interference. Call it before the decision is answered."""
        if self.make_view is None:
            raise RegallocError(
                "a view can be made only in the twin, while its decision is open; "
                "a channel and a replay of observations have none"
            )
        return self.make_view()
