"""`explain` and `feature_importance` handle a kind of decision that is declared in one file."""

import pytest
import rehome

import regalloc_ml as ra
from regalloc_ml.support.files import bundled

PARSER = bundled("traces") / "x86-64" / "parser.trace"
SETTINGS = ra.Settings(decisions=[rehome.REHOME])


def hinted_home(seen):
    return max(reversed(seen.legal), key=lambda column: seen["is_hinted"][column])


def test_its_decisions_are_those_that_the_policy_answered():
    asked = []

    def last_home(seen):
        asked.append(("rehome", seen.ordinal, seen.legal[-1], seen["weight"], {}))
        return seen.legal[-1]

    explanation = ra.explain(PARSER, "main", ra.Advisor(rehome=last_home), budget=0)
    others = explanation.histories[0].others
    assert asked == [
        (each.kind, each.ordinal, each.answer, each.observation["weight"], each.scores) for each in others
    ]
    assert any(each.answer for each in others)


@pytest.mark.parametrize("answer", [lambda seen: None, hinted_home])
def test_each_other_answer_scores_what_a_whole_episode_with_it_does(answer):
    explanation = ra.explain(PARSER, "main", ra.Advisor(rehome=answer), budget=10_000)
    function, scores = ra.read_trace(PARSER).function("main"), set()
    for decision in explanation.histories[0].others:
        assert list(decision.scores) == decision.observation.legal
        for column, score in decision.scores.items():
            once = ra.Advisor(
                rehome=lambda seen, at=decision.ordinal, column=column: (
                    column if seen.ordinal == at else answer(seen)
                )
            )
            assert score == ra.run_episode(function, once).score
            scores.add(score)
    assert len(scores) > 1 and not any("budget" in note for note in explanation.notes)


def test_its_choices_get_what_evictions_leave_of_the_budget():
    evictions = ra.explain(PARSER, "main", "heuristic", budget=0).histories[0].evictions
    budget = sum(len(each.candidates) - 1 for each in evictions) + 1
    explanation = ra.explain(PARSER, "main", "heuristic", settings=SETTINGS, budget=budget)
    others = explanation.histories[0].others
    tried = [each for each in others if each.scores]
    assert {each.answer for each in others} == {0} and tried == others[: len(tried)]
    assert sum(len(each.scores) > 1 for each in tried) == 1
    assert f"the first {len(tried)} of {len(others)} choices" in explanation.notes[0]


def test_a_number_is_recorded_and_not_tried():
    def ask(allocator):
        allocator.advisors.advise("guess", allocator.state, allocator.state.intervals.all[0])

    guess = ra.DecisionKind(
        "guess",
        "guessing",
        (ra.Feature("one", "float", "always 1", per_column=False),),
        ra.Number("guess", 0, 10),
        ra.RangeRule(lambda state, interval: {"one": 1}, default=lambda state, interval: 2.5),
        ask,
    )
    settings = ra.Settings(decisions=[guess])
    (decision,) = ra.explain(PARSER, "main", "heuristic", settings=settings).histories[0].others
    assert (decision.answer, dict(decision.observation), decision.scores) == (2.5, {"one": 1}, {})


def test_policies_that_differ_only_in_it_are_told_apart():
    later = ra.Advisor(rehome=lambda seen: seen.legal[-1] if seen.ordinal > 1 else None)
    explanation = ra.explain(PARSER, "main", ["heuristic", later], settings=SETTINGS, budget=0)
    first = next(each.ordinal for each in explanation.histories[1].others if each.answer)
    assert f"They first differ at rehoming decision {first}." in explanation.notes


def test_its_features_are_ranked():
    importance = ra.feature_importance(PARSER, ra.Advisor(rehome=hinted_home), workers=1)
    hinted, weight = importance.features
    assert (hinted.decision, hinted.feature, weight.feature) == ("rehome", "is_hinted", "weight")
    assert hinted.changed > 0 and hinted.score_change > 0 and (weight.changed, weight.score_change) == (0, 0)
    assert "Answers changed" in str(importance)
