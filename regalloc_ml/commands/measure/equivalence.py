"""Check that two commands do the same: what they print, the files that they leave, and which processes fail."""

import collections
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from regalloc_ml.commands.measure.shell import run_shell
from regalloc_ml.commands.measure.standard_input import NO_INPUT, Input
from regalloc_ml.commands.measure.tracer import ENDS
from regalloc_ml.commands.measure.watch import FailedProcess, failures, watch, why_unwatchable
from regalloc_ml.commands.measure.written_files import Files, content_of, difference, varying, written_files
from regalloc_ml.support.errors import RegallocError


class WrongCandidateError(RegallocError):
    pass


class Behavior(NamedTuple):
    """`statuses` has those of all its processes. What follows it is as in `Watched`."""

    seconds: float
    printed: str
    failures: Sequence[FailedProcess]
    files: Files
    statuses: frozenset[int]
    is_slowed: bool = False
    is_outlived: bool = False
    is_one_program: bool = False


class Side(NamedTuple):
    """`prepare` is called before each run, and is not measured. With `keeps_logs`, what it appends is no result.

    `prepare_counting` takes the place of `prepare` before a run under valgrind.
    """

    command: str
    cwd: Path | None = None
    given: Input = NO_INPUT
    prepare: Callable[[], None] = lambda: None
    keeps_logs: bool = False
    variables: Mapping[str, str] = MappingProxyType({})
    timeout: float | None = None
    prepare_counting: Callable[[], None] | None = None

    def run(self, files: bool = False, watches: bool = True) -> Behavior:
        self.prepare()
        if not watches or why_unwatchable():
            ran = run_shell(self.command, self.cwd, self.variables, given=self.given, timeout=self.timeout)
            return Behavior(*ran, [], {}, frozenset())
        run = watch(self.command, self.cwd, self.given, files, self.variables, timeout=self.timeout)
        statuses = frozenset(each.number for each in run.events if each.kind == ENDS)
        failed, written = failures(self.command, run.events), written_files(run.files)
        return Behavior(
            run.seconds,
            run.printed,
            failed,
            written,
            statuses,
            run.is_slowed,
            run.is_outlived,
            run.is_one_program,
        )


class EquivalenceCheck:
    """Making one runs both commands, and fails unless they agree. Without `checks`, only failures are compared.

    Attributes:
        behaviors: The baseline's and the candidate's.
        uncompared: The files that vary from run to run, and the logs.
    """

    def __init__(self, baseline: Side, candidate: Side, checks: bool) -> None:
        self._sides, self._checks = (baseline, candidate), checks
        self._name = f"the candidate `{candidate.command}`"
        self._drifted: tuple[set[str], set[str]] = set(), set()
        self.uncompared: set[str] = set()
        self.behaviors = first = self._run_both()
        if self._difference(*first):
            # The first run may have made a folder or filled a cache, and a file may hold the time.
            self.behaviors = self._run_both()
            self._allow_for_variation(first)
            if cause := self._difference(*self.behaviors):
                raise WrongCandidateError(f"{self._name} {cause}")
            if self._checks and first[1].printed != first[0].printed:
                raise self._now_and_then("does not print what the baseline does")

    @property
    def compared(self) -> list[str]:
        """The candidate's files that were found to be as the baseline's."""
        return sorted(self.behaviors[1].files.keys() - self.uncompared)

    def time(self, side: int) -> Behavior:
        """Run the baseline, which is 0, or the candidate."""
        # Only watching finds the end of a process that outlives its shell.
        is_slowed = any(each.is_slowed for each in self.behaviors)
        behavior = self._run(
            side, False, watches=not is_slowed or any(each.is_outlived for each in self.behaviors)
        )
        for path, (content, is_appended) in self.behaviors[side].files.items():
            if not is_appended and path not in self.uncompared and content_of(path) != content:
                self._drifted[side].add(path)
        return behavior

    def check_round(self, baseline: Behavior, candidate: Behavior, control: Behavior) -> None:
        """Of the runs that are timed."""
        if self._checks and any(each.printed != self.behaviors[0].printed for each in (baseline, control)):
            raise _unsteady(self._sides[0], "prints something else each time")
        if self._checks and candidate.printed != baseline.printed:
            raise self._now_and_then("does not print what the baseline does")
        if (cause := self._other_failure(baseline, candidate)) and self._other_failure(control, candidate):
            raise self._now_and_then(cause)

    def check_drift(self) -> None:
        """After the timed runs: the candidate's files may have changed only if the baseline's have."""
        if self._drifted[1]:
            # If a file holds the time, the clock may have moved on only in the last run.
            self.time(0)
        if path := _unexplained(*self._drifted):
            raise self._now_and_then(f"does not leave in {path} what the baseline does")
        self.uncompared.update(*self._drifted)

    def _run(self, side: int, files: bool, watches: bool = True) -> Behavior:
        try:
            behavior = self._sides[side].run(files, watches)
        except RegallocError as error:
            raise WrongCandidateError(str(error)) if side else error from None
        if self._sides[side].keeps_logs:
            self.uncompared.update(path for path, each in behavior.files.items() if each.is_appended)
        return behavior

    def _run_both(self) -> tuple[Behavior, Behavior]:
        return self._run(0, self._checks), self._run(1, self._checks)

    def _allow_for_variation(self, first: Sequence[Behavior]) -> None:
        baseline = self.behaviors[0]
        if self._checks and baseline.printed != first[0].printed:
            raise _unsteady(self._sides[0], "prints something else each time")
        ours, theirs = (
            varying(once.files, again.files) - self.uncompared
            for once, again in zip(first, self.behaviors, strict=True)
        )
        if path := _unexplained(ours, theirs):
            raise WrongCandidateError(f"{self._name} does not leave in {path} what the baseline does")
        self.uncompared |= ours | (theirs - baseline.files.keys())
        if (rewritten := ours & baseline.files.keys()) and not baseline.printed and not self.compared:
            raise _unsteady(self._sides[0], f"writes something else to {min(rewritten)} each time")

    def _difference(self, baseline: Behavior, candidate: Behavior) -> str | None:
        if cause := self._other_failure(baseline, candidate):
            return cause
        if self._checks and baseline.printed != candidate.printed:
            return "does not print what the baseline does"
        ours, theirs = (
            {path: written for path, written in each.files.items() if path not in self.uncompared}
            for each in (baseline, candidate)
        )
        return difference(ours, theirs, [side.command for side in self._sides])

    def _other_failure(self, baseline: Behavior, candidate: Behavior) -> str | None:
        """By status alone, since the two commands' programs have different names."""
        ours, theirs = (
            [each for each in side.failures if self._checks or each.is_piped or each.status < 0]
            for side in (baseline, candidate)
        )
        for own, other, where in ((theirs, ours, "in it"), (ours, theirs, "in the baseline")):
            more = collections.Counter(each.status for each in own)
            more.subtract(each.status for each in other)
            if extra := [each for each in own if more[each.status] > 0]:
                known = [each for each in extra if each not in other] or extra
                return f"does not end as the baseline does: only {where}, {known[0].describe()}"
        return None

    def _now_and_then(self, cause: str) -> WrongCandidateError:
        return WrongCandidateError(f"now and then, {self._name} {cause}")


def _unexplained(baseline: set[str], candidate: set[str]) -> str | None:
    """Of the files that vary under each, one of the candidate's for which the baseline has no counterpart."""
    return min(candidate - baseline) if len(candidate) > len(baseline) else None


def _unsteady(side: Side, how: str) -> RegallocError:
    return RegallocError(
        f"`{side.command}` {how}, so no other output can be checked against it; "
        "filter out what varies, such as times, or pass --nocheck"
    )


def require_steady(side: Side) -> None:
    """Fail early if no other command could be checked against this one."""
    try:
        EquivalenceCheck(side, side, checks=True)
    except WrongCandidateError as error:
        raise _unsteady(side, f"does not do the same each time ({error})") from None
