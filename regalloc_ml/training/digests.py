"""Hashes of what a run takes from its user besides traces and settings, so that a resumed run notices an edit.

Code is known in two ways. Its instructions show an edit that matters only now and then, and its results on a few
functions show a change in what it reads, such as a file or a library.
"""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np

from regalloc_ml.decisions.extra_features import shipped_features
from regalloc_ml.decisions.kind import DecisionKind
from regalloc_ml.decisions.registry import BUILT_IN, OPTIONAL
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.settings import Settings
from regalloc_ml.features.extra import ExtraFeature
from regalloc_ml.features.records import as_bytes, as_records
from regalloc_ml.support.code_digest import code_digest, is_users_class
from regalloc_ml.training.config import Cloning, Custom, Training, loaded
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.demonstrations import source_of, teachers_of
from regalloc_ml.training.tasks import Teach, Trajectory

_TRIED_FUNCTIONS: Final = 8

# By what a message calls each part.
Digests = dict[str, str]


def digests_of_code(training: Training, settings: Settings, networks: Sequence[str]) -> Digests:
    """`networks` are the kinds of decision that the run has a model for."""
    parts: dict[str, object] = {}
    teachers = teachers_of(training)
    if settings.weights.users_model is not None:
        parts["the code of the cost"] = settings.weights.users_model
    for own in (settings, *(settings.for_policy(each.policy) for each in teachers.values())):
        parts |= _code_of(own)
    for name in networks:
        if factory := training.networks.factory(name):
            parts[f"the code of the factory for {name}"] = factory
    for number, stage in enumerate(training.stages, 1):
        if isinstance(stage, Custom):
            parts[f"the code of stage {number}'s method"] = loaded(stage.method)
            parts[f"the code in stage {number}'s options"] = tuple(sorted(stage.options.items(), key=str))
    digests = {}
    for number, teacher in teachers.items():
        if teacher.policy.has_users_code:
            parts[f"the code of stage {number}'s teacher"] = _class_and_fields(teacher.policy, "name", "file")
        else:
            digests[f"stage {number}'s teacher"] = _hashed(teacher.identity().encode())
        if is_users_class(type(teacher)):
            parts[f"the code of stage {number}'s allocator"] = _class_and_fields(teacher, "name", "policy")
        # A search lowers work unless a cost is chosen, which the run's own cost does not show.
        cost = teacher.with_cost(settings).weights
        digests[f"the cost that stage {number}'s teacher lowers"] = _hashed(repr(cost).encode())
    # Each release of Python has instructions of its own.
    release = sys.implementation.cache_tag
    return digests | {name: f"{release}:{code_digest(part)}" for name, part in parts.items()}


def digest_of_users_code(settings: Settings, allocator: Allocator) -> str:
    """Of the features, kinds of decision, policy and allocator that are not the package's. Empty if there are none."""
    parts = list(_code_of(settings).values())
    if allocator.policy.has_users_code:
        parts.append(_class_and_fields(allocator.policy, "name", "file"))
    if is_users_class(type(allocator)):
        parts.append(_class_and_fields(allocator, "name", "policy"))
    return " ".join(map(code_digest, parts))


def _code_of(settings: Settings) -> dict[str, object]:
    parts: dict[str, object] = {}
    for extra in _users_features(settings):
        parts[f"the code of the feature {extra.name!r}"] = extra.compute, extra.decisions, extra.shape
    for kind in _users_kinds(settings):
        code = kind.signature(), repr(kind.answers), kind.advisor, kind.finishing_pass
        parts[f"the code of the decision {kind.name!r}"] = code
    return parts


def _class_and_fields(value: object, *left_out: str) -> object:
    """Callers leave out a name and a file, since the file may move."""
    return type(value), tuple((name, each) for name, each in vars(value).items() if name not in left_out)


def digests_of_results(training: Training, corpus: Corpus, networks: Sequence[str]) -> Digests:
    """What differs from one call to the next tells nothing, and is left out."""
    first, second = (dict(_results(training, corpus, networks)) for _ in range(2))
    digests = {name: digest for name, digest in first.items() if second[name] == digest}
    for number, stage in enumerate(training.stages, 1):
        hashes = []
        for path in (path for name in stage.decisions for path in source_of(name, corpus, stage).paths):
            with path.open("rb") as stream:
                hashes.append(hashlib.file_digest(stream, "sha256").digest())
        if hashes:
            files = "logs" if isinstance(stage, Cloning) else "regrets"
            digests[f"the content of stage {number}'s {files}"] = _hashed(*hashes)
    return digests


def _results(training: Training, corpus: Corpus, networks: Sequence[str]) -> Iterator[tuple[str, str]]:
    settings = corpus.settings

    def episodes(decision: str, teacher: Allocator) -> list[Trajectory]:
        members = corpus.draw(_TRIED_FUNCTIONS, np.random.default_rng(0), kinds=[decision])
        return corpus.map_here(Teach({}, settings, [decision], teacher=teacher), members)

    kinds = {kind.name for kind in _users_kinds(settings)}
    for name in networks:
        features = [extra.name for extra in _users_features(settings) if extra.is_for(name)]
        if features or name in kinds:
            played = episodes(name, Allocator())
            records = as_records(
                b"".join(each.observations[name] for each in played), settings.signature(name)
            )
            for feature in features:
                yield f"what the feature {feature!r} gives for {name}", _hashed(as_bytes(records[[feature]]))
            if name in kinds:
                yield f"what the decision {name!r} gives", _hashed(as_bytes(records), _answers(played))
    for number, teacher in teachers_of(training).items():
        if teacher.has_users_code:
            answers = (_answers(episodes(name, teacher)) for name in training.stages[number - 1].decisions)
            yield f"what stage {number}'s teacher answers", _hashed(*answers)


def _answers(episodes: Sequence[Trajectory]) -> bytes:
    return ascii([each.answers for each in episodes]).encode()


def _hashed(*parts: bytes) -> str:
    return f"sha256:{hashlib.sha256(b''.join(parts)).hexdigest()[:16]}"


def _users_features(settings: Settings) -> list[ExtraFeature]:
    return [extra for extra in settings.extras if extra.name not in shipped_features()]


def _users_kinds(settings: Settings) -> list[DecisionKind]:
    return [kind for name, kind in settings.kinds.items() if name not in (*BUILT_IN, *OPTIONAL)]
