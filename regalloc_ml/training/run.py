"""A run's place in its stages: how it starts or resumes, and what it keeps of each round."""

import contextlib
import dataclasses
import inspect
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import REFINING
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.policy.network.keras_network import KerasNetwork
from regalloc_ml.policy.policy import HEURISTIC, FrozenPolicy, Policy
from regalloc_ml.policy.priority_order import lost_orders, tell_lost_order
from regalloc_ml.policy.python import Advisor, take_first_turn
from regalloc_ml.policy.rule.model import RuleModel
from regalloc_ml.search.registry import resolve_allocator
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import Reporter
from regalloc_ml.support.workers.interface import Pool
from regalloc_ml.training.config import (
    Bandit,
    Cloning,
    Custom,
    Evolution,
    Forking,
    Networks,
    Offline,
    Ppo,
    Stage,
    Training,
    loaded,
)
from regalloc_ml.training.corpus import Corpus, load_corpora
from regalloc_ml.training.curves import Curves
from regalloc_ml.training.demonstrations import Demonstrations, source_of, stored_regrets, teachers_of
from regalloc_ml.training.digests import digests_of_code, digests_of_results
from regalloc_ml.training.keras_models import KerasBody, new_keras_network
from regalloc_ml.training.methods.bandit import BanditMethod
from regalloc_ml.training.methods.cloning import CloningMethod
from regalloc_ml.training.methods.evolution import EvolutionMethod, check_rules, with_new_rules
from regalloc_ml.training.methods.forking import ForkingMethod
from regalloc_ml.training.methods.method import Method, Metrics, StateError
from regalloc_ml.training.methods.offline import OfflineMethod
from regalloc_ml.training.methods.ppo import PpoMethod
from regalloc_ml.training.network import new_model, widened
from regalloc_ml.training.old_runs import validates_on_training_functions
from regalloc_ml.training.record import check_networks, described, networks_record, record_of
from regalloc_ml.training.run_folder import DIGESTS, Checkpoint, Progress, RunFolder
from regalloc_ml.training.seen import SEEN, Functions, Seen, seen_by
from regalloc_ml.training.tasks import Models, networks_of
from regalloc_ml.training.unused import unused_settings
from regalloc_ml.training.validation_list import write_validation_list

METHODS: Final[dict[type[Stage], Callable[[Any, Models, Corpus], Method[Any]]]] = {
    Cloning: CloningMethod,
    Ppo: PpoMethod,
    Evolution: EvolutionMethod,
    Forking: ForkingMethod,
    Bandit: BanditMethod,
    Offline: OfflineMethod,
}

# The preprocessing is fitted to the decisions of this many functions.
_FITTED_FUNCTIONS: Final = 512
# A Keras model is compared with its graph on this many decisions, and priorities are tried on as many functions.
_CHECKED: Final = 16
# The heuristic stops refining at once. Fitted to that, a network would be blind to what later turns show.
_NEVER_STOPS: Final = Advisor(refine=take_first_turn, explore=take_first_turn)


class Round(NamedTuple):
    """What a round measured. Round 0 only validates the starting policy.

    Attributes:
        method: Its name, in lower case.
        number: Counts through all stages.
        total: The rounds of the whole run.
        seconds: Since the run began, summed over resumptions.
        metrics: The method's curves, by name.
        validation: The geometric mean of the validation scores over the heuristic's, if it was measured.
        is_best: Whether that is the lowest so far.
    """

    method: str
    number: int
    total: int
    seconds: float
    metrics: Metrics
    validation: float | None = None
    is_best: bool = False


class Run:
    """Making one reads the checkpoint and the corpus, and refuses what does not fit, but writes nothing."""

    def __init__(
        self, training: Training, path: Path, settings: Settings, pool: Pool, reporter: Reporter
    ) -> None:
        started = time.monotonic()
        self._training, self._folder, self._reporter = training, RunFolder(path), reporter
        if added := [name for name in training.decisions if name not in settings.kinds]:
            settings = dataclasses.replace(settings, decisions=(*settings.decisions, *added))
        self._record = record_of(training, settings)
        earlier = self._folder.check(self._record)
        self._checkpoint = checkpoint = self._folder.latest()
        if checkpoint and not _fits(checkpoint, training):
            raise self._folder.unresumable("it is not of one of this run's stages")
        # Until the starting policy has been validated.
        self.is_new = checkpoint is None
        self._at = at = checkpoint.progress if checkpoint else Progress(0, 0, 0, 0.0, 1.0)
        self._started = started - at.seconds
        self._total = at.rounds - at.stage_rounds + sum(stage.rounds for stage in training.stages[at.stage :])

        # What can be refused without the corpus comes first, since reading that may take minutes.
        start = checkpoint.policy if checkpoint else _starting_policy(training.start)
        networks = networks_of(start) if start else {}
        if not checkpoint:
            check_networks(training, networks)
        for stage in training.stages:
            _method_of(stage)
        check_rules(training, networks, at.stage)
        kinds = list(dict.fromkeys([*training.decisions, *networks]))
        for note in unused_settings(training, settings, kinds):
            reporter.note(note)
        # A policy that does not fit fails here, and not in every worker. Its extra features are switched on.
        settings = Agent(start, settings).settings
        digests = digests_of_code(training, settings, kinds)
        self._record["networks"] = networks_record(training, networks, earlier.get("networks", {}))
        self._folder.check(self._record | {DIGESTS: digests})

        holds_out = not validates_on_training_functions(earlier)
        corpus, validation = load_corpora(
            training.data,
            pool,
            settings,
            reporter,
            training.decisions,
            training.score_share,
            holds_out,
            training.heat_power,
            training.is_offline,
        )
        self._corpus, self._validation = corpus, validation
        self._start = _with_factories(networks, training.networks, corpus)
        self._record |= {
            "corpus fingerprint": corpus.fingerprint(),
            "validation fingerprint": validation.fingerprint(),
        }
        trained = "" if training.is_offline else f"{len(corpus.deciding)} training and "
        reporter.note(f"{trained}{len(validation.deciding)} validation functions meet a decision")
        targets = _check_sources(training, corpus, reporter)
        if not training.is_offline:
            targets |= {member.function.target for member in corpus.members}
        self._target = targets.pop() if len(targets) == 1 else None
        if digests := digests | digests_of_results(training, corpus, kinds):
            self._record[DIGESTS] = digests
        for policy in filter(None, (start, *(each.policy for each in teachers_of(training).values()))):
            _check_priorities(policy, corpus, reporter)
        self._seen = self._seen_functions(start).to_json()

    def _seen_functions(self, start: Policy | None) -> Seen:
        """The run's own functions, those of its logs and regrets, and all that its start and its teachers have seen."""
        training, validation = self._training, self._validation
        identities = [member.function.identity for member in self._corpus.members if not training.is_offline]
        for stage in training.stages:
            for decision in stage.decisions:
                identities += source_of(decision, self._corpus, stage).identities
        seen = Seen(
            Functions.of(identities), Functions.of(each.function.identity for each in validation.members)
        )
        if self._checkpoint and SEEN not in self._checkpoint.policy.origin:
            # The checkpoint does not say, but the run's start may, if it is still there.
            with contextlib.suppress(RegallocError):
                start = _starting_policy(training.start)
        for policy in filter(None, (start, *(each.policy for each in teachers_of(training).values()))):
            seen |= seen_by(policy)
        if known := sum(seen.training.has(member.function.identity) for member in validation.deciding):
            self._reporter.note(
                f"the policy is also trained on {known} of the {len(validation.deciding)} validation functions, "
                "so the validation may overstate its gain"
            )
        return seen

    @contextlib.contextmanager
    def claimed(self, gin_config: str) -> Iterator[None]:
        with (
            self._folder.claimed(self._record, gin_config),
            contextlib.closing(Curves(self._folder.path / "tensorboard")) as self._curves,
        ):
            write_validation_list(self._folder.path, self._validation.members)
            if self._checkpoint:
                self._reporter.note(f"resuming after round {self._at.rounds} of {self._total}")
            yield

    def remaining_stages(self) -> Iterator[tuple[Stage, Method[Any], int]]:
        """Each with its method, ready to go on, and the number of its rounds that are finished."""
        models: Models = self._start
        for index, stage in list(enumerate(self._training.stages))[self._at.stage :]:
            if self._checkpoint and index == self._checkpoint.progress.stage:
                method = _method_of(stage)(stage, models, self._corpus)
                try:
                    method.restore(self._checkpoint.state)
                except StateError as error:
                    raise self._folder.unresumable(str(error)) from None
            else:
                self._at = replace(self._at, stage=index, stage_rounds=0)
                models = _completed(models, stage, self._training.networks, self._corpus, self._generator())
                method = _method_of(stage)(stage, models, self._corpus)
            yield stage, method, self._at.stage_rounds
            models = method.models

    def begin_round(self) -> np.random.Generator:
        """Count it, and give its source of randomness."""
        self._at = replace(self._at, stage_rounds=self._at.stage_rounds + 1, rounds=self._at.rounds + 1)
        return self._generator()

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng([self._training.seed, self._at.stage, self._at.stage_rounds])

    def conclude(self, method: Method[Any], metrics: Metrics, validates: bool) -> Round:
        """Keep a round's metrics; and if it validates, its checkpoint."""
        self.is_new = False
        name, number = type(method).__name__.lower().removesuffix("method"), self._at.rounds
        self._curves.add(number, {f"{name}/{key}": value for key, value in metrics.items()})
        if not validates:
            return Round(name, number, self._total, time.monotonic() - self._started, metrics)
        ratio = math.exp(self._validation.cost(method.models))
        at = replace(self._at, validation=ratio, seconds=round(time.monotonic() - self._started, 1))
        origin = {"run": self._record, "progress": asdict(at), SEEN: self._seen}
        policy = FrozenPolicy(str(self._folder.path), list(method.models.values()), self._target, origin)
        is_best = self._folder.save(Checkpoint(policy, at, method.state()))
        self._curves.add(number, {"validation": ratio})
        self._curves.flush()
        return Round(name, number, self._total, at.seconds, metrics, ratio, is_best)


def _check_sources(training: Training, corpus: Corpus, reporter: Reporter) -> set[str]:
    """A stage with nothing to learn from is refused now, and not an hour into the run. Returns the regrets' targets."""
    targets: set[str] = set()
    for number, stage in enumerate(training.stages, 1):
        for decision in stage.decisions:
            if isinstance(stage, Offline):
                regrets = stored_regrets(decision, corpus, stage)
                targets |= regrets.targets
                reporter.note(
                    f"stage {number} learns from {len(regrets):,} {decision} decisions "
                    f"of {len(regrets.identities):,} functions"
                )
            elif isinstance(stage, Cloning) and (stage.logs or stage.teacher):
                Demonstrations(decision, corpus, stage).sample(1, np.random.default_rng(0))
            elif not corpus.meets(decision):
                raise RegallocError(
                    f"stage {number} has nothing to learn: under the heuristic, none of the "
                    f"{len(corpus.members)} training functions meets a decision of the kind {decision!r}"
                )
    return targets


def _check_priorities(policy: Policy, corpus: Corpus, reporter: Reporter) -> None:
    if PRIORITY in policy.decisions:
        agent = Agent(policy, corpus.settings)
        with lost_orders() as lost:
            members = corpus.draw(_CHECKED, np.random.default_rng(0))
            corpus.map_here(lambda resident, _: run_episode(resident.function, agent).score, members)
        tell_lost_order(reporter.note, policy.name, list(dict.fromkeys(lost)))


def _fits(checkpoint: Checkpoint, training: Training) -> bool:
    stage = checkpoint.progress.stage
    return stage < len(training.stages) and {*training.stages[stage].decisions} <= {*checkpoint.policy.models}


def _starting_policy(start: str | None) -> Policy | None:
    allocator = resolve_allocator(start or HEURISTIC)
    if (policy := allocator.policy).models:
        return policy
    if not allocator.is_heuristic:
        raise RegallocError(f"Training.start: the policy {policy.name} has no network to start from")
    return None


def _method_of(stage: Stage) -> Callable[[Any, Models, Corpus], Method[Any]]:
    if not isinstance(stage, Custom):
        for kind, known in METHODS.items():
            if isinstance(stage, kind):
                return known
        raise RegallocError(
            f"Training.stages takes methods such as Forking(), and {type(stage).__name__} is none"
        )
    method = loaded(stage.method)
    if not (isinstance(method, type) and issubclass(method, Method)) or inspect.isabstract(method):
        raise RegallocError(
            f"Custom.method: {described(stage.method)} must be a Method with `run_round`, "
            "or a GradientMethod that also has `loss`"
        )
    return method


def _with_factories(models: Models, networks: Networks, corpus: Corpus) -> Models:
    """A stored Keras model has only its graph, which must be what the factory makes today."""
    models = dict(models)
    for name, model in models.items():
        if isinstance(model, KerasNetwork) and (factory := networks.factory(name)):
            models[name] = model = dataclasses.replace(model, factory=factory)
            if model.signature == corpus.settings.signature(name):
                records = Demonstrations(name, corpus).sample(_CHECKED, np.random.default_rng(0))
                KerasBody(model).check(model, records[:_CHECKED])
    return models


def _completed(
    models: Models, stage: Stage, networks: Networks, corpus: Corpus, random: np.random.Generator
) -> Models:
    """With a network for each decision that the stage trains, which reads every feature."""
    models = dict(with_new_rules(models, stage, corpus.settings))
    for decision in stage.decisions:
        if isinstance(models.get(decision), RuleModel):
            continue
        signature = corpus.settings.signature(decision)
        if decision not in models or models[decision].signature != signature:
            source = source_of(decision, corpus, stage, _NEVER_STOPS if decision in REFINING else None)
            records = source.sample(_FITTED_FUNCTIONS, random)
            if decision in models:
                models[decision] = widened(models[decision], signature, records)
            elif isinstance(design := networks.design(decision), tuple):
                models[decision] = new_model(decision, signature, records, design, random)
            else:
                seed = int(random.integers(2**31))
                model = new_keras_network(decision, signature, records, loaded(design), seed)
                KerasBody(model).check(model, records[:_CHECKED])
                models[decision] = model
    return models
