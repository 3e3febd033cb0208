"""The data sets of `collect --regrets`, as a stage draws from them."""

import array
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.cost.own import recorded_name
from regalloc_ml.decisions.answers import Choice, Mask
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.episode.spool import Spool
from regalloc_ml.features.records import Records, as_records
from regalloc_ml.features.spec_json import signature_from_json
from regalloc_ml.logs.regrets import OBSERVATION, PartHeader, Row, read_part, read_part_header
from regalloc_ml.policy.network.arrays import Floats
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.corpus import Corpus, test_split_error
from regalloc_ml.training.tasks import relative_costs

_COLUMNS: Final = ("identity", "ordinal", "heat", "decisions", "samples", "answers", "costs")
# About how many decisions a function has, for sampling as many as demonstrations would.
_ROWS_PER_FUNCTION: Final = 16


class DrawnRegrets(NamedTuple):
    """By decision and place: a choice's places are its columns. The cost is NaN where no answer was tried."""

    records: Records
    answers: Floats
    costs: Floats


class StoredRegrets:
    """The decisions of one kind whose answer matters. They wait in a scratch file, and only their weights in memory."""

    def __init__(self, decision: str, corpus: Corpus, places: Sequence[str]) -> None:
        self.decision, self.corpus = decision, corpus
        self.signature = corpus.settings.signature(decision)
        is_choice = isinstance(find_kind(decision).answers, Choice)
        self._mask = Mask(self.signature) if is_choice else None
        self.paths: list[Path] = []
        self.identities: set[bytes] = set()
        self.targets: set[str] = set()
        self._spool, self._starts, heats = Spool(), array.array("q", [0]), array.array("d")
        # A C++ template recurs in many modules, but counts once.
        known: dict[tuple[str, str], Path] = {}
        rows = held_out = 0
        for path, header in self._parts(places):
            self.paths.append(path)
            for row in read_part(path, _COLUMNS, self.signature):
                identity, packed = self._packed(path, row)
                if known.setdefault((header.recipe, row["identity"]), path) != path:
                    continue
                rows += 1
                if identity in corpus.held_out:
                    held_out += 1
                elif packed:
                    self.identities.add(identity)
                    self.targets.add(header.target)
                    self._starts.append(sum(self._spool.keep(packed)))
                    heats.append(row["heat"])
        if not heats:
            raise RegallocError(
                f"there is nothing to learn: of the {rows:,} {decision} decisions in {', '.join(places)}, "
                f"{held_out:,} are held out for validation, and at no other does the answer change the cost"
            )
        self._shares = np.cumsum(corpus.weights(heats))

    def __len__(self) -> int:
        return len(self._shares)

    def choose(self, count: int, random: np.random.Generator) -> NDArray[np.intp]:
        """Decisions' numbers, with replacement, and more often where the run weighs their functions more."""
        return np.asarray(np.searchsorted(self._shares, random.random(count) * self._shares[-1]), np.intp)

    def read(self, numbers: NDArray[np.intp]) -> DrawnRegrets:
        observations, tried, starts = [], [], self._starts
        for number in numbers.tolist():
            packed = self._spool.read(starts[number], starts[number + 1] - starts[number])
            count = int.from_bytes(packed[:4])
            tried.append(np.frombuffer(packed, np.float32, 2 * count, 4).reshape(2, count))
            observations.append(packed[4 + 8 * count :])
        width = self._mask.columns if self._mask else max(each.shape[1] for each in tried)
        answers, costs = (
            np.zeros((len(tried), width), np.float32),
            np.full((len(tried), width), np.nan, np.float32),
        )
        for row, (own_answers, own_costs) in enumerate(tried):
            places = own_answers.astype(np.intp) if self._mask else slice(len(own_answers))
            answers[row, places], costs[row, places] = own_answers, own_costs
        return DrawnRegrets(as_records(b"".join(observations), self.signature), answers, costs)

    def sample(self, functions: int, random: np.random.Generator) -> Records:
        """Observations to fit the preprocessing to."""
        return self.read(random.permutation(len(self))[: functions * _ROWS_PER_FUNCTION]).records

    def _packed(self, path: Path, row: Row) -> tuple[bytes, bytes]:
        """Its function's identity; and its answers, relative costs and observation, unless all cost the same."""
        observation, answers, costs, mask = row[OBSERVATION], row["answers"], row["costs"], self._mask
        try:
            is_sound = (
                0 < len(answers) == len(costs)
                and all(mask.allows(observation, each) if mask else math.isfinite(each) for each in answers)
                and all(cost >= 0 for cost in costs)
                and 0 <= row["heat"] < math.inf
                and 0 < row["samples"] <= row["decisions"]
            )
            identity = bytes.fromhex(row["identity"])
        except (TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise RegallocError(
                f"{path}: a row has an answer that is not legal, or a cost or count that is none"
            )
        if min(costs) == max(costs) or costs[0] == math.inf:
            return identity, b""
        relative = relative_costs(costs, row["decisions"], row["samples"])
        return identity, len(answers).to_bytes(4) + np.array(
            [answers, relative], np.float32
        ).tobytes() + observation

    def _parts(self, places: Sequence[str]) -> list[tuple[Path, PartHeader]]:
        found: dict[Path, tuple[Path, PartHeader]] = {}
        for place in map(Path, places):
            if not place.exists():
                raise RegallocError(f"Offline.regrets: {place}: no such file or folder")
            # Archives from macOS put a `._NAME` beside every file.
            for path in sorted(place.rglob("[!.]*.parquet")) if place.is_dir() else [place]:
                header = read_part_header(path)
                if header.kind == self.decision and self.corpus.only_target in (None, header.target):
                    self._check(path, header)
                    found.setdefault(path.resolve(), (path, header))
        if not found:
            raise RegallocError(
                f"{', '.join(places)}: no regrets of {self.decision} decisions"
                f"{f' for {self.corpus.only_target}' if self.corpus.only_target else ''}; "
                "`regalloc-ml collect --regrets` writes them"
            )
        return list(found.values())

    def _check(self, path: Path, header: PartHeader) -> None:
        if header.is_for_testing:
            raise test_split_error("Offline.regrets", path)
        cost = self.corpus.settings.weights
        if header.cost_model != (own := repr(cost)):
            if recorded_name(header.cost_model) == cost.name:
                raise RegallocError(
                    f"{path}: the code of the cost {cost.name}, or the release of Python, has changed since these "
                    "regrets were collected; collect them again"
                )
            raise RegallocError(
                f"{path} holds costs under {header.cost_model:.200}, and the run lowers {own}; give both one --cost"
            )
        stored = signature_from_json(header.signature)
        for spec in self.signature:
            if spec not in stored:
                raise RegallocError(
                    f"{path} has no feature {spec.name!r} of {spec.describe()}; collect with the run's settings"
                )
        if self.decision == PRIORITY and not header.is_by_model:
            raise RegallocError(
                f"{path}: a priority's cost holds only among the other priorities of its policy, so a network can "
                "learn it only from a network's regrets; collect them with Training.start as the policy"
            )
