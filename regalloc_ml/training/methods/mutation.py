"""Search for a rule's form: change it at random in many small ways, and keep the change that wins a race.

A change must pay for the parts that it adds, and one that drops parts may cost as much, so rules stay short.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Final, TypeVar

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.episode.work import Resident
from regalloc_ml.features.records import Records, as_records, record_type
from regalloc_ml.features.tensor_spec import MASK, TensorSpec, fixed_tensors
from regalloc_ml.policy.binding import without_tables
from regalloc_ml.policy.network.arrays import RowReader, legal_mask
from regalloc_ml.policy.network.layers import CANDIDATE, COLUMN, IS_CANDIDATE, NetworkInput, elements
from regalloc_ml.policy.rule.expression import (
    MAX_DEPTH,
    MAX_SIZE,
    Expression,
    Operation,
    apply,
    depth,
    evaluator,
    walk,
)
from regalloc_ml.policy.rule.model import RuleModel, short
from regalloc_ml.policy.rule.parser import parse_rules
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.training.corpus import Corpus
from regalloc_ml.training.tasks import Models, Record, Task, log_ratio

_T = TypeVar("_T")

# What each number, feature and operator of a rule must gain, as a share of the cost.
_PRICE_OF_A_PART: Final = 5e-5
# The decisions of so many functions, and so many of each, show how large the features are.
_OBSERVED_FUNCTIONS: Final = 64
_OBSERVED_DECISIONS: Final = 4
# Most mutants change no answer, and are not worth an episode.
_DRAWS_PER_MUTANT: Final = 10


def mutated(
    models: Models, decision: str, corpus: Corpus, count: int, functions: int, random: np.random.Generator
) -> RuleModel:
    """The best of `count` mutants of a rule, if it beats the rule on `functions` others; else the rule itself."""
    rule, signature = models[decision], corpus.settings.signature(decision)
    assert isinstance(rule, RuleModel)
    observed = corpus.map(
        Record(models, corpus.settings, [decision], _OBSERVED_DECISIONS),
        corpus.draw(_OBSERVED_FUNCTIONS, random, kinds=[decision]),
    )
    records = as_records(b"".join(each.observations[decision] for each in observed), signature)
    if not len(records):
        return rule
    # A rule reads no tables.
    fixed = fixed_tensors(signature)
    records = records[[spec.name for spec in fixed]].astype(record_type(fixed))
    mutants = _Mutator(dataclasses.replace(rule, signature=fixed), records, random).mutants(count)

    def costs(rules: Sequence[RuleModel], drawn: int) -> NDArray[np.float64]:
        """By function and rule."""
        members = corpus.draw(drawn, random, kinds=[decision])
        results = corpus.map(TryRules(models, corpus.settings, rules=rules), members)
        ratios = [
            [log_ratio(score, one.score) for score in scores]
            for one, scores in zip(members, results, strict=True)
        ]
        prices = [_PRICE_OF_A_PART * _size(each.expression) for each in rules]
        return np.asarray(np.add(ratios, prices), np.float64)

    # Successive halving: the fewer are left, the more functions each is tried on.
    totals = np.zeros(len(mutants))
    while len(mutants) > 1:
        totals += costs(mutants, math.ceil(functions / len(mutants))).sum(axis=0)
        kept = np.argsort(totals, kind="stable")[: len(mutants) // 2]
        mutants, totals = [mutants[at] for at in kept], totals[kept]
    if not mutants:
        return rule
    # The winner has had luck in the race, so fresh functions judge it. It must gain more than a standard error.
    gains = -np.diff(costs([rule, *mutants], functions))
    if gains.mean() <= gains.std() / math.sqrt(functions):
        return rule
    # A whole number that has left its comparison is tuned from here on, as it would be in a resumed run.
    return parse_rules(mutants[0].identity(), "a mutant")[0]


@dataclasses.dataclass
class TryRules(Task):
    """The score with each of these rules in place of its kind's model."""

    rules: Sequence[RuleModel] = ()

    def __call__(self, resident: Resident, argument: None) -> list[float]:
        return [self._score(resident, rule) for rule in self.rules]

    def _score(self, resident: Resident, rule: RuleModel) -> float:
        # A compile for each mutant would take longer than its episodes do.
        runner = without_tables(rule.interpreter, self.settings.signature(rule.decision))
        agent = self.agent.with_runners({rule.decision: runner})
        try:
            return self.score(self.start(resident, agent).finish())
        except RegallocError:  # Such as a rule under which greedy never finishes.
            return 1e30


class _Mutator:
    """Changes a rule, with numbers that fit the sizes of the features in some of its decisions."""

    def __init__(self, rule: RuleModel, records: Records, random: np.random.Generator) -> None:
        self._rule, self._records, self._random = rule, records, random
        inputs = list(
            dict.fromkeys([*_all_inputs(rule.decision, rule.signature, rule.is_choice), *rule.inputs])
        )
        mask = legal_mask(records, rule.is_choice)
        table = RowReader(inputs, rule.signature, mask.shape[1]).rows(records, mask)
        self._rows = table.tolist()
        self._places = {item: place for place, item in enumerate(inputs)}
        self._varying = [
            item for item, values in zip(inputs, table.T, strict=True) if len(np.unique(values)) > 1
        ]
        # A term that is the same in all columns would change no choice.
        of_columns = {COLUMN, IS_CANDIDATE, *(spec.name for spec in rule.signature if spec.columns > 1)}
        self._deciding = [
            item for item in self._varying if item.tensor in of_columns and item.view != CANDIDATE
        ] or self._varying

    def mutants(self, count: int) -> list[RuleModel]:
        """At most so many. Each is shorter than the rule, or answers in a way of its own."""
        rule, found = self._rule, dict[str, RuleModel]()
        behaviours = {self._answers(rule)}
        for _ in range(count * _DRAWS_PER_MUTANT if self._varying else 0):
            expression = self._changed(rule.expression)
            if depth(expression) < MAX_DEPTH and _size(expression) < MAX_SIZE:
                mutant = dataclasses.replace(rule, expression=expression)
                if (answers := self._answers(mutant)) not in behaviours or _size(expression) < _size(
                    rule.expression
                ):
                    behaviours.add(answers)
                    found[mutant.identity()] = mutant
            if len(found) == count:
                break
        return list(found.values())

    def _answers(self, rule: RuleModel) -> tuple[float, ...]:
        runner = rule.interpreter(rule.signature)
        return tuple(runner.choose(record.tobytes()) for record in self._records)

    def _changed(self, whole: Expression) -> Expression:
        if self._random.random() < 0.4:
            return self._with_term(whole, self._deciding)
        place = int(self._random.integers(_size(whole)))
        part, chance = list(walk(whole))[place], self._random.random()
        if isinstance(part, Operation) and chance < 0.5:
            other = self._pick(part.operands)
        elif isinstance(part, NetworkInput) and chance < 0.5:
            other = self._pick(self._varying) if chance < 0.3 else apply("sqrt", part)
        elif chance < 0.75:
            other = self._with_term(part, self._varying)
        else:
            other = apply("*", part, self._factor(self._varying))
        return _replaced(whole, place, other)

    def _with_term(self, expression: Expression, inputs: Sequence[NetworkInput]) -> Expression:
        factors = [self._factor(inputs)] + [
            self._factor(self._varying) for _ in range(self._random.integers(2))
        ]
        product = apply("*", *factors) if len(factors) > 1 else factors[0]
        # A number's rule may well be 0, and its kind says what a large answer is.
        size = self._typical(expression) or getattr(find_kind(self._rule.decision).answers, "scale", 1.0)
        term: Expression = short(size / (self._typical(product) or 1.0) * self._random.lognormal(-1.0, 1.0))
        for factor in factors:
            term = apply("*", term, factor)
        return apply(self._pick("+-"), expression, term)

    def _factor(self, inputs: Sequence[NetworkInput]) -> Expression:
        """An input, or a test of it against one of its values."""
        item = self._pick(inputs)
        value = self._pick(self._rows)[self._places[item]]
        if item.feature == COLUMN:
            return apply("==", item, int(value))
        if self._random.random() < 0.7 or not 0 <= value < math.inf:
            return item
        return apply(self._pick([">", "<="]), item, int(value) if value.is_integer() else short(value))

    def _typical(self, expression: Expression) -> float:
        """The median size of its values other than 0; or 0 if there are none."""
        sizes = [abs(value) for value in map(evaluator(expression, self._places), self._rows)]
        return float(np.median([size for size in sizes if 1e-30 < size < 1e30] or [0.0]))

    def _pick(self, options: Sequence[_T]) -> _T:
        return options[int(self._random.integers(len(options)))]


def _all_inputs(decision: str, signature: Sequence[TensorSpec], is_choice: bool) -> Iterator[NetworkInput]:
    has_candidate = find_kind(decision).has_register_columns
    if is_choice:
        yield NetworkInput(IS_CANDIDATE if has_candidate else COLUMN)
    for spec in signature:
        for name in elements(spec) if spec.name != MASK else ():
            yield NetworkInput(name)
            if has_candidate and spec.columns > 1:
                yield NetworkInput(name, CANDIDATE)


def _size(expression: Expression) -> int:
    return sum(1 for _ in walk(expression))


def _replaced(expression: Expression, place: int, other: Expression) -> Expression:
    """With another part at this place of `walk`."""
    if place == 0:
        return other
    assert isinstance(expression, Operation)
    operands, place = [], place - 1
    for operand in expression.operands:
        size = _size(operand)
        operands.append(_replaced(operand, place, other) if 0 <= place < size else operand)
        place -= size
    return apply(expression.name, *operands)
