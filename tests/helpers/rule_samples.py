"""Made-up rules, and observations that reach the corners of their arithmetic."""

import random

import numpy as np
from policy_samples import random_observation

from regalloc_ml.decisions.registry import find_kind
from regalloc_ml.policy.rule.operators import FUNCTIONS

NUMBERS = ["0", "1", "2", "3", "0.5", "0.1", "1e-320", "1e308", "4e9", "inf", "True"]
BINARY = ["+", "-", "*", "/"] * 3 + ["//", "%", "**", "<", "<=", ">", ">=", "==", "!=", "and", "or"]


def names_of(decision):
    kind = find_kind(decision)
    names = [each.name for each in kind.features]
    if kind.has_register_columns:
        names += ["is_candidate", "candidate(use_def_density)", "candidate(max_stage)"]
    return names + ["column"] * (kind.columns() > 1)


def random_expression(names, draws: random.Random, depth):
    """Half of its parts have no parentheses, so precedence decides what they mean."""

    def part():
        text = random_expression(names, draws, depth - 1)
        return f"({text})" if draws.random() < 0.5 or " if " in text or "not " in text else text

    chance = draws.random()
    if not depth or chance < 0.1:
        return draws.choice(names if draws.random() < 0.7 else NUMBERS)
    if chance < 0.25:
        name = draws.choice(FUNCTIONS)
        return f"{name}({', '.join(part() for _ in range(draws.randint(2, 3) if name in ('min', 'max') else 1))})"
    if chance < 0.35:
        return f"{part()} if {part()} else {part()}"
    if chance < 0.45:
        return draws.choice(["-", "-", "+", "not "]) + part()
    return f"{part()} {draws.choice(BINARY)} {part()}"


def random_rule(decision, seed, parts=30):
    """Many expressions for the price of one compile. A feature or the column picks the one that counts."""
    draws, names = random.Random(seed), names_of(decision)
    picker = "li_size" if "li_size" in names else "candidate(min_stage)"
    cases = (f"({random_expression(names, draws, 3)}) if {picker} == {at} else " for at in range(parts))
    return f"{decision} = {''.join(cases)}{names[1]}"


def observations_for(signature, count, parts=30):
    """They pick each part of a `random_rule` in turn."""
    draws = np.random.default_rng(0)
    layout = np.dtype([(spec.name, spec.numpy_type, spec.shape) for spec in signature])
    records = np.frombuffer(
        b"".join(random_observation(signature, draws) for _ in range(count)), layout
    ).copy()
    records["li_size" if "li_size" in layout.names else "min_stage"].reshape(count, -1)[:, -1] = (
        np.arange(count) % parts
    )
    return records
