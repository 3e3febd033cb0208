"""What a worker does: find one function's score and work under every policy, in the twin or in a stock compiler."""

from collections.abc import Sequence
from pathlib import Path

from regalloc_ml.checker import InheritedFaultError, check
from regalloc_ml.commands.backends import compiled_costs
from regalloc_ml.commands.cc.routes import why_not_on_channel
from regalloc_ml.commands.compare.gap import GapEnds
from regalloc_ml.commands.compare.scores import SCORE, WORK, WORK_MODEL, PolicyResult, ScoredFunction
from regalloc_ml.commands.serving import Server
from regalloc_ml.cost.heat import heat_of
from regalloc_ml.cost.model import Cost
from regalloc_ml.episode.agent import Agent
from regalloc_ml.episode.allocator import Allocator
from regalloc_ml.episode.episode import run_episode
from regalloc_ml.episode.outcome import Outcome
from regalloc_ml.episode.settings import Settings
from regalloc_ml.episode.work import PerTarget, Resident
from regalloc_ml.greedy.allocator import prepare
from regalloc_ml.llvm.apply.session import NOT_IN_PLAN
from regalloc_ml.llvm.backend import apply_job, compile_job
from regalloc_ml.llvm.jobs import Job, job_from_origin
from regalloc_ml.machine.function import Function
from regalloc_ml.optimal.solve import has_bound, is_proved, solve
from regalloc_ml.policy.priority_order import lost_orders
from regalloc_ml.search.registry import AllocatorChoice
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.trace.files import read_trace
from regalloc_ml.trace.module import Trace


class Scorer:
    def __init__(
        self, choices: list[AllocatorChoice], settings: Settings, seconds: float | None = None
    ) -> None:
        """`seconds` are the solver's for each bound, if any are wanted."""
        self.settings, self.seconds = settings, seconds
        self.agents = PerTarget(lambda target: [Agent(each.for_target(target), settings) for each in choices])

    def in_twin(self, resident: Resident, argument: None) -> ScoredFunction:
        return self._allocate(resident, self.agents[resident.function.target])

    def in_compiler(self, path: Path) -> list[ScoredFunction]:
        trace = read_trace(path)
        if trace.target is None:
            return []
        job, agents = job_from_origin(trace.origin, path), self.agents[trace.target]
        by_policy = [self._compile(job, trace, agent.allocator) for agent in agents]
        on_channel = [at for at, agent in enumerate(agents) if self._is_on_channel(agent.allocator)]
        # A bound is held against the twin's allocations.
        twinned = list(range(len(agents))) if self.seconds else on_channel
        functions = []
        for function, *results in zip(trace.stored, *by_policy, strict=True):
            # A stock compiler shows neither its heuristic's decisions, nor its faults, nor the order of the
            # priorities on a channel. So the twin says those.
            scored = self._allocate(Resident(function), [agents[at] for at in twinned])
            for at, in_twin in zip(twinned, scored.results, strict=False):
                results[at] = results[at]._replace(lost_order=in_twin.lost_order)
            functions.append(scored._replace(results=results))
        return functions

    def _allocate(self, resident: Resident, agents: Sequence[Agent]) -> ScoredFunction:
        function = resident.function
        state = prepare(function, self.settings.options)
        own = run_episode(state, Agent(None, self.settings))
        own_work = WORK_MODEL.price(function, own.code)
        results, outcomes, fault = [], [own], None
        for agent in agents:
            try:
                with lost_orders() as lost:
                    outcome = own if agent.allocator.is_heuristic else run_episode(state, agent)
                score = Cost(outcome.score, outcome.parts)
                work = own_work if outcome is own else WORK_MODEL.price(function, outcome.code)
                results.append(PolicyResult(score, work, bool(agent.policy.take_mismatches()), bool(lost)))
                check(function, outcome.code)
                outcomes.append(outcome)
            except InheritedFaultError as error:
                fault = fault or f"under {agent.policy.name}: {error}"
            except RegallocError as error:
                raise RegallocError(f"under {agent.policy.name}: {error}") from None
        heat = heat_of(function, own.code, own_work.score)
        limits = self._limits(function, outcomes, self.seconds) if self.seconds and not fault else None
        return ScoredFunction(
            function.name, own.decisions > 0, results, resident.stored.identity, heat, fault, limits
        )

    def _limits(self, function: Function, outcomes: list[Outcome], seconds: float) -> dict[str, GapEnds]:
        """The heuristic's outcome is the first. What a policy has found spares the solver, and so does its proof."""
        by_cost = {}
        for cost in filter(has_bound, {self.settings.weights, WORK_MODEL}):
            prices = [cost.price(function, each.code).score for each in outcomes]
            known = [
                each.bound for each in outcomes if each.bound is not None and cost == self.settings.weights
            ]
            best = outcomes[prices.index(min(prices))].code
            # That policy may have had far less time.
            if not is_proved(min(prices), max(known, default=None)):
                known.append(solve(function, best, cost, seconds, improves=False).bound or 0.0)
            by_cost[cost] = GapEnds(prices[0], max(known), prices[1:])
        measures = {SCORE: self.settings.weights, WORK: WORK_MODEL}
        return {measure: by_cost[cost] for measure, cost in measures.items() if cost in by_cost}

    def _is_on_channel(self, allocator: Allocator) -> bool:
        """There LLVM's own greedy makes the allocation, which is the stronger test of the twin."""
        is_data = allocator.is_greedy and not allocator.has_users_code
        return is_data and self.settings.is_as_in_llvm and not why_not_on_channel(allocator)

    def _compile(self, job: Job, trace: Trace, allocator: Allocator) -> list[PolicyResult]:
        """For each function of the trace."""
        with lost_orders() as lost:
            if self._is_on_channel(allocator):
                prices, causes = compile_job(job, allocator.policy, rows=trace.most_rows), {}
            else:
                server = Server(allocator, self.settings)
                prices, unserved = apply_job(job, server, server.passes)
                causes = dict(unserved)
        scores, works = (
            compiled_costs(trace, prices, model) for model in (self.settings.weights, WORK_MODEL)
        )
        results = []
        for function, score, work in zip(trace.stored, scores, works, strict=True):
            cause = causes.get(function.name)
            is_stale = cause == NOT_IN_PLAN
            results.append(
                PolicyResult(score, work, is_stale, function.name in lost, None if is_stale else cause)
            )
        return results
