"""A Gymnasium environment for each decision. An episode allocates one function.

The reward is 0 until the last step, which gets MLGO's `1 - (score + 0.01) / (baseline + 0.01)`; the baseline
is the heuristic's score. An observation is `Observation.arrays`, and the final one repeats the last decision's.
"""

import copy
import dataclasses
from typing import Any, Final, Self, cast

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.answers import Choice, ModelError
from regalloc_ml.decisions.kinds.evict import EVICT
from regalloc_ml.decisions.kinds.priority import PRIORITY
from regalloc_ml.decisions.registry import OPTIONAL
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.corpus import stream_work
from regalloc_ml.episode.episode import Episode, run_episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.features.observation import Observation, record_type
from regalloc_ml.features.tensor_spec import MASK, tables_in
from regalloc_ml.features.view import View
from regalloc_ml.policy.network.model import FLOAT32_MAX
from regalloc_ml.policy.policy import HEURISTIC, Policy
from regalloc_ml.policy.registry import find_policy
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require
from regalloc_ml.trace.places import Places

require("gymnasium", "gym", "an environment")

import gymnasium  # noqa: E402
from gymnasium import spaces  # noqa: E402

Features = dict[str, NDArray[Any]]

_REWARD_OFFSET: Final = 0.01


class _NoRenderingError(RegallocError, TypeError):
    pass


class DecisionEnv(gymnasium.Env[Features, Any]):
    """The action is a column for a choice, and for a number one from 0 to 1, which spans its bounds or saturates.

    Args:
        decision: The kind that the actions answer.
        traces: Files and folders; the bundled ones by default.
        policy: Answers the other kinds.
        settings: What episodes run with.
        strict: Generic agents, and Gymnasium's own checker, know no masks. So a masked action is replaced by the
            policy's answer and flagged in `info["masked_action"]`; with `strict`, it is an error.
        version: 1, which is the only one.
        render_mode: None, since there is nothing to draw.
    """

    def __init__(
        self,
        decision: str,
        traces: Places = (),
        policy: Policy | str = HEURISTIC,
        settings: Settings | None = None,
        strict: bool = False,
        *,
        version: int = 1,
        render_mode: None = None,
    ) -> None:
        if version != 1:
            raise RegallocError(f"the environments have only version 1, not {version!r}")
        if render_mode is not None:
            # Stable-Baselines3 asks for a picture first, and tries again without after a TypeError.
            raise _NoRenderingError(f"an environment draws nothing, so render_mode cannot be {render_mode!r}")
        self.kind, self._strict = decision, strict
        settings = settings or Settings()
        if decision not in settings.kinds:
            settings = dataclasses.replace(settings, decisions=(*settings.decisions, decision))
        self._agent = Agent(
            policy if isinstance(policy, Policy | Allocator) else find_policy(policy), settings
        )
        layout = self._agent.layouts[decision]
        self._answers, self._layout = layout.kind.answers, record_type(layout.signature)
        self._tables = tables_in(layout.signature)
        is_choice = isinstance(self._answers, Choice)
        self.action_space = (
            spaces.Discrete(layout.columns) if is_choice else spaces.Box(0.0, 1.0, (1,), np.float32)
        )
        self._functions = list(stream_work(traces))
        # Those that turned out to have no decision of this kind.
        self._undecided: set[int] = set()
        self._baselines: dict[int, float] = {}
        self._number = 0
        # It may be forked, to look ahead.
        self.episode: Episode | None = None
        self._given: list[Any] = []
        self._features = self._arrays(bytes(sum(spec.size for spec in layout.signature)))
        boxes: dict[str, Any] = {name: _box(array) for name, array in self._features.items()}
        for spec in self._tables:
            row = _box(np.zeros(spec.shape[1], np.float32))
            boxes[spec.name] = spaces.Sequence(row, stack=True)
        self.observation_space = cast("spaces.Space[Features]", spaces.Dict(boxes))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.kind}, of {len(self._functions):,} functions>"

    def __copy__(self) -> Self:
        """An independent one at the same step, which shares only the functions and the policy."""
        clone = object.__new__(type(self))
        shared = {name: vars(self)[name] for name in ("_agent", "_functions")}
        own = {name: value for name, value in vars(self).items() if name not in (*shared, "episode")}
        vars(clone).update(shared | copy.deepcopy(own), episode=self.episode and self.episode.fork())
        return clone

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        """An allocation in progress cannot be pickled, but its answers lead back to it."""
        return vars(self) | {
            "_agent": (self._agent.policy, self._agent.settings),
            "episode": bool(self.episode),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _agent=Agent(*state["_agent"]), episode=None)
        if state["episode"]:
            self.episode = self._begin(self._number)
            for answer in self._given:
                self.episode.answer(answer)

    def _begin(self, number: int) -> Episode:
        return Episode(self._functions[number].function.decode(), self._agent, [self.kind])

    def action_masks(self) -> NDArray[np.bool_]:
        """True for each legal column. `info["action_mask"]` has it as `action_space.sample` takes it."""
        if not isinstance(self._answers, Choice):
            raise RegallocError(f"the answer to `{self.kind}` is a number, so it has no mask")
        return self._features[MASK].astype(bool)

    def view(self) -> View:
        """The code, the live ranges and their interference at the open decision."""
        return self._running().view()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Features, dict[str, Any]]:
        """Start on a random function that meets a decision, or on the one named `options["function"]`."""
        super().reset(seed=seed)
        wanted = (options or {}).get("function")
        # A whole permutation, so that the choice does not depend on what earlier episodes have found out.
        for number in map(int, self.np_random.permutation(len(self._functions))):
            stored = self._functions[number].function
            if number not in self._undecided and wanted in (None, stored.name):
                episode = self._begin(number)
                if episode.decision is not None:
                    self.episode, self._number, self._given = episode, number, []
                    self._features = self._arrays(episode.decision.observation)
                    return self._features, self._info()
                self._undecided.add(number)
        subject = "no function" if wanted is None else f"no function named {wanted}"
        raise RegallocError(f"{subject} in these traces meets a decision of the kind `{self.kind}`")

    def _running(self) -> Episode:
        if self.episode is None or self.episode.decision is None:
            raise gymnasium.error.ResetNeeded("call reset() before step(), and again after the last step")
        return self.episode

    def step(self, action: Any) -> tuple[Features, float, bool, bool, dict[str, Any]]:
        answers = self._answers
        if isinstance(answers, Choice):
            legal = self._running().legal_columns()
            is_replaced = not self._strict and action in self.action_space and action not in legal
            return self._answer(None if is_replaced else action, masked_action=is_replaced)
        if np.size(action) != 1:
            raise ModelError(f"a {answers.spec.name} is one number, not {action!r:.60}")
        return self._answer(answers.low + float(np.asarray(action).item()) * (answers.high - answers.low))

    def _answer(self, answer: Any, **info: Any) -> tuple[Features, float, bool, bool, dict[str, Any]]:
        episode = self._running()
        decision = episode.answer(answer)
        self._given.append(answer)
        if decision:
            self._features = self._arrays(decision.observation)
            return self._features, 0.0, False, False, self._info() | info
        if self._number not in self._baselines:
            function = self._functions[self._number].function.decode()
            self._baselines[self._number] = run_episode(function, Agent(None, self._agent.settings)).score
        score, baseline = episode.finish().score, self._baselines[self._number]
        reward = 1 - (score + _REWARD_OFFSET) / (baseline + _REWARD_OFFSET)
        self._features = copy.deepcopy(self._features)
        return (
            self._features,
            reward,
            True,
            False,
            self._info() | info | {"score": score, "baseline": baseline},
        )

    def _info(self) -> dict[str, Any]:
        work = self._functions[self._number]
        mask = (
            {"action_mask": self._features[MASK].astype(np.int8)} if isinstance(self._answers, Choice) else {}
        )
        return {"module": work.label.module, "function": work.function.name, **mask}

    def _arrays(self, observation: bytes) -> Features:
        return Observation(observation, self._layout, "", 0, None, self._tables).arrays()


def _box(array: NDArray[Any]) -> spaces.Box:
    if array.dtype == np.float32:
        return spaces.Box(-FLOAT32_MAX, FLOAT32_MAX, array.shape, np.float32)
    # A declared kind's integers may be negative.
    return spaces.Box(-(2**32), 2**32, array.shape, np.int64)


class EvictionEnv(DecisionEnv):
    """A `DecisionEnv` for `EVICT`, with its other arguments."""

    def __init__(
        self,
        traces: Places = (),
        policy: Policy | str = HEURISTIC,
        settings: Settings | None = None,
        strict: bool = False,
        *,
        version: int = 1,
        render_mode: None = None,
    ) -> None:
        super().__init__(EVICT, traces, policy, settings, strict, version=version, render_mode=render_mode)


class PriorityEnv(DecisionEnv):
    """A `DecisionEnv` for `PRIORITY`, with its other arguments. The highest leaves the queue first."""

    def __init__(
        self,
        traces: Places = (),
        policy: Policy | str = HEURISTIC,
        settings: Settings | None = None,
        *,
        version: int = 1,
        render_mode: None = None,
    ) -> None:
        super().__init__(PRIORITY, traces, policy, settings, version=version, render_mode=render_mode)


gymnasium.register("RegallocEviction-v1", f"{__name__}:EvictionEnv")
gymnasium.register("RegallocPriority-v1", f"{__name__}:PriorityEnv")
gymnasium.register("RegallocDecision-v1", f"{__name__}:DecisionEnv")
# The other shipped kinds' ids follow from their names, as RegallocSpillWeight-v1 does.
for _kind in OPTIONAL:
    _name = _kind.title().replace("_", "")
    gymnasium.register(f"Regalloc{_name}-v1", f"{__name__}:DecisionEnv", kwargs={"decision": _kind})
