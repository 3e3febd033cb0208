"""A Gymnasium environment for each decision. An episode allocates one function.

The reward is 0 until the last step, which gets MLGO's `1 - (score + 0.01) / (baseline + 0.01)`; the baseline
is the heuristic's score.
"""

from typing import Any, ClassVar, Final, cast

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.episode.agent import Agent, run_episode
from regalloc_ml.episode.corpus import Places, stream_work
from regalloc_ml.episode.episode import Episode
from regalloc_ml.episode.settings import Settings
from regalloc_ml.features.specs import EVICT, PRIORITY
from regalloc_ml.network.model import FLOAT32_MAX
from regalloc_ml.policy.policy import HEURISTIC, Policy
from regalloc_ml.policy.python import record_type
from regalloc_ml.policy.registry import resolve_policy
from regalloc_ml.policy.runner import MAX_PRIORITY, ModelError
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.extras import require

require("gymnasium", "gym", "an environment")

import gymnasium  # noqa: E402
from gymnasium import spaces  # noqa: E402

Features = dict[str, NDArray[Any]]

_REWARD_OFFSET: Final = 0.01


class _AllocationEnv(gymnasium.Env[Features, Any]):
    kind: ClassVar[str]

    def __init__(self, traces: Places, policy: Policy | str, settings: Settings | None) -> None:
        self._agent = Agent(policy if isinstance(policy, Policy) else resolve_policy(policy), settings)
        self._layout = record_type(self._agent.settings.signature(self.kind))
        self._functions = list(stream_work(traces))
        # Those that turned out to have no decision of this kind.
        self._undecided: set[int] = set()
        self._baselines: dict[int, float] = {}
        self._number = 0
        # It may be forked, to look ahead.
        self.episode: Episode | None = None
        self._features = self._arrays(bytes(self._layout.itemsize))
        boxes: dict[str, Any] = {name: _box(array) for name, array in self._features.items()}
        self.observation_space = cast("spaces.Space[Features]", spaces.Dict(boxes))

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
                episode = Episode(stored.decode(), self._agent, [self.kind])
                if episode.decision is not None:
                    self.episode, self._number = episode, number
                    self._features = self._arrays(episode.decision.observation)
                    return self._features, self._info()
                self._undecided.add(number)
        subject = "no function" if wanted is None else f"no function named {wanted}"
        raise RegallocError(f"{subject} in these traces meets a decision of the kind `{self.kind}`")

    def _running(self) -> Episode:
        if self.episode is None or self.episode.decision is None:
            raise gymnasium.error.ResetNeeded("call reset() before step(), and again after the last step")
        return self.episode

    def _answer(self, answer: Any, **info: Any) -> tuple[Features, float, bool, bool, dict[str, Any]]:
        episode = self._running()
        if decision := episode.answer(answer):
            self._features = self._arrays(decision.observation)
            return self._features, 0.0, False, False, self._info() | info
        if self._number not in self._baselines:
            function = self._functions[self._number].function.decode()
            self._baselines[self._number] = run_episode(function, Agent(None, self._agent.settings)).score
        score, baseline = episode.finish().score, self._baselines[self._number]
        reward = 1 - (score + _REWARD_OFFSET) / (baseline + _REWARD_OFFSET)
        self._features = self._arrays(bytes(self._layout.itemsize))
        return (
            self._features,
            reward,
            True,
            False,
            self._info() | info | {"score": score, "baseline": baseline},
        )

    def _info(self) -> dict[str, Any]:
        work = self._functions[self._number]
        return {"module": work.label.module, "function": work.function.name}

    def _arrays(self, observation: bytes) -> Features:
        """A space cannot hold NaN, which stands for the largest weight, and so becomes 1."""
        record = np.frombuffer(observation, self._layout)
        return {name: np.nan_to_num(record[name].reshape(-1), nan=1.0) for name in self._layout.names or ()}


def _box(array: NDArray[Any]) -> spaces.Box:
    if array.dtype == np.float32:
        return spaces.Box(-FLOAT32_MAX, FLOAT32_MAX, array.shape, np.float32)
    return spaces.Box(0, 2**32, array.shape, np.int64)


class EvictionEnv(_AllocationEnv):
    """The action is a column. `policy` gives the priorities.

    Generic agents, and Gymnasium's own checker, know no masks. So a masked action is replaced by the policy's
    answer and flagged in `info["masked_action"]`; with `strict`, it is an error.
    """

    kind = EVICT

    def __init__(
        self,
        traces: Places = (),
        policy: Policy | str = HEURISTIC,
        settings: Settings | None = None,
        strict: bool = False,
    ) -> None:
        super().__init__(traces, policy, settings)
        self._strict = strict
        self.action_space = spaces.Discrete(self._agent.settings.columns)

    def action_masks(self) -> NDArray[np.bool_]:
        """True for each legal column. `info["action_mask"]` has it as `action_space.sample` takes it."""
        return self._features["mask"].astype(bool)

    def step(self, action: Any) -> tuple[Features, float, bool, bool, dict[str, Any]]:
        legal = self._running().legal_columns()
        is_replaced = not self._strict and action in self.action_space and action not in legal
        return self._answer(None if is_replaced else action, masked_action=is_replaced)

    def _info(self) -> dict[str, Any]:
        return super()._info() | {"action_mask": self._features["mask"].astype(np.int8)}


class PriorityEnv(_AllocationEnv):
    """The action is a number from 0 to 1, and the highest leaves the queue first. `policy` evicts.

    Every action is legal, so there is nothing to mask; one outside the range saturates.
    """

    kind = PRIORITY

    def __init__(
        self, traces: Places = (), policy: Policy | str = HEURISTIC, settings: Settings | None = None
    ) -> None:
        super().__init__(traces, policy, settings)
        self.action_space = spaces.Box(0.0, 1.0, (1,), np.float32)

    def step(self, action: Any) -> tuple[Features, float, bool, bool, dict[str, Any]]:
        if np.size(action) != 1:
            raise ModelError(f"a priority is one number, not {action!r:.60}")
        return self._answer(float(np.asarray(action).item()) * MAX_PRIORITY)


gymnasium.register("RegallocEviction-v0", f"{__name__}:EvictionEnv")
gymnasium.register("RegallocPriority-v0", f"{__name__}:PriorityEnv")
