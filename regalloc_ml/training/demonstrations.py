"""Decisions with their answers, a function at a time: from training logs, or from a teacher."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.answers import Choice
from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.episode.allocator import Allocator, as_allocator
from regalloc_ml.episode.spool import Spool
from regalloc_ml.features.records import Records, as_records, record_type
from regalloc_ml.features.tensor_spec import TensorSpec
from regalloc_ml.logs.reader import Reader
from regalloc_ml.logs.sources import sources_of
from regalloc_ml.policy.network.arrays import legal_mask
from regalloc_ml.policy.policy import Policy
from regalloc_ml.search.registry import resolve_allocator
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.corpus_layout import is_for_testing
from regalloc_ml.training.config import Cloning, Offline, Stage, Training
from regalloc_ml.training.corpus import Corpus, Member, test_split_error
from regalloc_ml.training.stored_regrets import StoredRegrets
from regalloc_ml.training.tasks import Teach

_FUNCTIONS_AT_ONCE: Final = 64


class Demonstration(NamedTuple):
    records: Records
    answers: NDArray[np.float64]


def teachers_of(training: Training) -> dict[int, Allocator]:
    """By the numbers of their stages, from 1."""
    return {
        number: teacher for number, stage in enumerate(training.stages, 1) if (teacher := _teacher_of(stage))
    }


def _teacher_of(stage: Stage | None) -> Allocator | None:
    teacher = stage.teacher if isinstance(stage, Cloning) else None
    return resolve_allocator(teacher) if teacher else None


def stored_regrets(decision: str, corpus: Corpus, stage: Offline) -> StoredRegrets:
    """Read once in a run."""
    if (key := (decision, stage.regrets)) not in corpus.sources:
        corpus.sources[key] = StoredRegrets(decision, corpus, stage.regrets)
    found: StoredRegrets = corpus.sources[key]
    return found


def source_of(
    decision: str, corpus: Corpus, stage: Stage, otherwise: Policy | None = None
) -> "Demonstrations | StoredRegrets":
    """Where a stage's observations come from. Either has `sample`, `paths` and `identities`."""
    if isinstance(stage, Offline):
        return stored_regrets(decision, corpus, stage)
    return Demonstrations(decision, corpus, stage, otherwise)


class _Replays:
    """A teacher's episodes. Each function is replayed once, for all the kinds, and then kept in a scratch file."""

    def __init__(self, teacher: Allocator, decisions: Sequence[str], corpus: Corpus) -> None:
        self._task = Teach({}, corpus.settings, decisions, teacher=teacher)
        self._spool = Spool()
        # By function and kind: where the observations are, and the answers.
        self._kept: dict[tuple[int, str], tuple[tuple[int, int], tuple[int, int]]] = {}

    def of(self, corpus: Corpus, members: Sequence[Member], decision: str) -> Iterator[tuple[bytes, bytes]]:
        new = list({id(each): each for each in members if (id(each), decision) not in self._kept}.values())
        for member, trajectory in zip(new, corpus.map(self._task, new), strict=True):
            for kind, observations in trajectory.observations.items():
                answers = np.array(trajectory.answers[kind], np.float64).tobytes()
                self._kept[id(member), kind] = self._spool.keep(observations), self._spool.keep(answers)
        for member in members:
            observations_at, answers_at = self._kept[id(member), decision]
            yield self._spool.read(*observations_at), self._spool.read(*answers_at)


class Demonstrations:
    """A source that is streamed, since logs may be far larger than memory."""

    def __init__(
        self, decision: str, corpus: Corpus, stage: Stage | None = None, otherwise: Policy | None = None
    ) -> None:
        """Only `Cloning` names a source. If it does not, `otherwise` or the heuristic is the teacher."""
        logs = stage.logs if isinstance(stage, Cloning) else ()
        if isinstance(stage, Cloning) and (stage.teacher or not otherwise):
            # The stage stays in the entry, which keeps its id taken.
            if id(stage) not in corpus.sources:
                teacher = _teacher_of(stage) or Allocator()
                corpus.sources[id(stage)] = stage, _Replays(teacher, stage.decisions, corpus)
            self._replays: _Replays = corpus.sources[id(stage)][1]
        else:
            self._replays = _Replays(as_allocator(otherwise), [decision], corpus)
        self.decision = decision
        self.answers = find_kind(decision).answers
        self.corpus = corpus
        self.signature = corpus.settings.signature(decision)
        self.paths = _find_logs(logs, decision, self.signature) if logs else []

    @property
    def identities(self) -> list[bytes]:
        """Of the functions that its logs were made from."""
        return [identity for _, source in sources_of(self.paths) for identity in source.identities]

    def stream(self, random: np.random.Generator) -> Iterator[Demonstration]:
        """Without end, and in random order."""
        while True:
            is_empty = True
            for demonstration in self._from_logs(random) if self.paths else self._from_teacher(random):
                if len(demonstration.answers):
                    is_empty = False
                    yield demonstration
            if is_empty:
                source = f"{len(self.paths)} logs, such as {self.paths[0]}," if self.paths else "traces"
                raise RegallocError(
                    f"there is nothing to learn: the {source} hold no {self.decision} decision"
                )

    def sample(self, functions: int, random: np.random.Generator) -> Records:
        """The observations of this many functions, or of fewer where a small corpus would only repeat."""
        stream = self.stream(random)
        functions = functions if self.paths else min(functions, 2 * len(self.corpus.deciding))
        return np.concatenate([next(stream).records for _ in range(functions)])

    def _from_teacher(self, random: np.random.Generator) -> Iterator[Demonstration]:
        members = self.corpus.draw(_FUNCTIONS_AT_ONCE, random, kinds=[self.decision])
        for observations, answers in self._replays.of(self.corpus, members, self.decision):
            yield Demonstration(as_records(observations, self.signature), np.frombuffer(answers, np.float64))

    def _from_logs(self, random: np.random.Generator) -> Iterator[Demonstration]:
        """LLVM's logs have further tensors, so ours are picked by name."""
        layout = record_type(self.signature)
        for index in random.permutation(len(self.paths)):
            with Reader(self.paths[index]) as reader:
                for function in reader:
                    if not function.decisions:
                        continue
                    records = np.empty(function.decisions, layout)
                    for spec in self.signature:
                        records[spec.name] = function.records[spec.name].reshape(records[spec.name].shape)
                    answers = function.records[self.answers.spec.name].ravel().astype(np.float64)
                    if not self._are_legal(records, answers):
                        raise RegallocError(f"{reader.path}: {function.name} has an answer that is not legal")
                    yield Demonstration(records, answers)

    def _are_legal(self, records: Records, answers: NDArray[np.float64]) -> bool:
        if not isinstance(self.answers, Choice):
            return not np.isnan(answers).any()
        mask = legal_mask(records, is_choice=True)
        return bool((mask & (np.arange(mask.shape[1]) == answers[:, None])).any(axis=1).all())


def _find_logs(places: Sequence[str], decision: str, signature: Sequence[TensorSpec]) -> list[Path]:
    """The logs of this decision, known by their headers."""
    answer, found = find_kind(decision).answers.spec, []
    for place in map(Path, places):
        for path in sorted(place.rglob("*.log")) if place.is_dir() else [place]:
            with Reader(path) as reader:
                logged = {spec.name: spec for spec in reader.header.features} if reader.header else {}
            if answer.name not in logged:
                continue
            for spec in (*signature, answer):
                other = logged.get(spec.name)
                if other is None or (other.type, math.prod(other.shape)) != (
                    spec.type,
                    math.prod(spec.shape),
                ):
                    raise RegallocError(
                        f"{path} has no tensor {spec.name!r} of {spec.type}{list(spec.shape)}"
                    )
            found.append(path)
    if not found:
        raise RegallocError(
            f"{', '.join(places)}: no log of {decision} decisions; `regalloc-ml collect` writes them"
        )
    tested = [path for path, source in sources_of(found) if source.is_for_testing]
    for path in tested or filter(is_for_testing, found):
        raise test_split_error("Cloning.logs", path)
    return found
