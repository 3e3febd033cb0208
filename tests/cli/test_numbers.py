"""Senseless numbers and flags are refused before anything is written; redundant flags are noted."""

import dataclasses
import importlib
import math
import os

import numpy as np
import pytest
from absl import flags as absl_flags
from episode_samples import PARSER

import regalloc_ml as ra
from regalloc_ml.cli.main import COMMANDS, main
from regalloc_ml.training import config


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numeric_flags():
    for command in COMMANDS:
        flags = absl_flags.FlagValues()
        importlib.import_module(f"regalloc_ml.cli.{command}").define_flags(flags)
        yield from (
            (command, name) for name in flags if "int" in (kind := flags[name].flag_type()) or "float" in kind
        )


@pytest.mark.parametrize(("command", "flag"), list(numeric_flags()))
def test_no_flag_takes_nan_or_infinity(capsys, command, flag):
    for value in ("nan", "inf", "-inf"):
        assert main([command, f"--{flag}={value}"]) == 2
        assert f"--{flag}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("collect -o out --temperature=2", "--temperature needs --sample"),
        ("collect -o out --deviation=0.1", "--deviation needs --sample"),
        ("collect -o out --sample --temperature=0", "the temperature must be a number above 0"),
        ("collect -o out --sample --deviation=-1", "the deviation must be a number of 0 or more"),
        ("allocate --gin_param=ScoreWeights.load=1e999", "ScoreWeights.load must be a number of 0 or more"),
        ("allocate --gin_param=Options.region_budget=1.5", "Options.region_budget must be a whole number"),
        ("allocate --gin_param=Settings.columns=True", "Settings.columns must be a whole number"),
    ],
)
def test_a_senseless_command_line_is_one_line(capsys, words, message):
    assert main([*words.split(), str(PARSER)]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not os.listdir()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("collect -o out --seed=1", "--seed has no effect without --sample"),
        ("collect -o out --sample --policy=random", "nothing to sample"),
        ("collect -o out --sample --policy=linear --deviation=1", "no priority model in the policy linear"),
        ("collect -o out --sample --policy=densest --temperature=2", "no eviction model"),
        ("tune -o out --seconds=1 --budget=256", "--budget has no effect with --seconds"),
        ("explain --function=main --workers=2", "--workers has no effect without --importance"),
        ("explain --function=main --json --code", "--code has no effect with --json"),
        ("explain --function=main --code --budget=9", "--budget has no effect"),
    ],
)
def test_a_redundant_flag_is_noted(capsys, words, message):
    assert main([*words.split(), str(PARSER)]) == 0
    assert message in capsys.readouterr().err


CALLS = {
    "budget": lambda value: ra.tune(PARSER, "out", value),
    "seconds": lambda value: ra.tune(PARSER, "out", seconds=value),
    "seed": lambda value: ra.tune(PARSER, "out", seed=value),
    "workers": lambda value: list(ra.allocate(PARSER, workers=value)),
    "workers of capture": lambda value: ra.capture(["a.c"], "out", workers=value),
    "temperature": lambda value: ra.collect(PARSER, "out", sampling=ra.Sampling(temperature=value)),
    "deviation": lambda value: ra.collect(PARSER, "out", sampling=ra.Sampling(deviation=value)),
    "seed of a sample": lambda value: ra.collect(PARSER, "out", sampling=ra.Sampling(value)),
    "budget of explain": lambda value: ra.explain(PARSER, "main", budget=value),
    "decision": lambda value: ra.explain(PARSER, "main", decisions=[value]),
    "functions": lambda value: ra.feature_importance(PARSER, functions=value),
    "seed of importance": lambda value: ra.feature_importance(PARSER, seed=value),
    "columns": lambda value: ra.Settings(columns=value),
}


@pytest.mark.parametrize("name", CALLS)
def test_no_argument_takes_a_senseless_number(name):
    word = name.split()[0]
    for value in (math.nan, math.inf, -math.inf, "1", True, 0.5 if word == "seed" else -1):
        with pytest.raises(ra.RegallocError, match=f"{word} must be"):
            CALLS[name](value)
    assert not os.listdir()


@pytest.mark.parametrize("kind", [ra.ScoreWeights, ra.WorkWeights])
def test_no_weight_takes_one(kind):
    names = list(kind().by_name())
    for name in names:
        for value in (math.nan, math.inf, -1.0):
            with pytest.raises(ra.RegallocError, match=f"{kind.__name__}.{name} must be"):
                ra.Settings(weights=kind(**{name: value}))
    with pytest.raises(ra.RegallocError, match="all 0"):
        ra.Settings(weights=kind(**dict.fromkeys(names, 0.0)))


def test_no_option_is_negative():
    for field in dataclasses.fields(ra.Options):
        with pytest.raises(ra.RegallocError, match=f"Options.{field.name} must be"):
            ra.Settings(ra.Options(**{field.name: -1}))


@pytest.mark.parametrize("name", ["Data", "Networks", "Cloning", "Ppo", "Evolution", "Forking", "Training"])
def test_no_training_setting_takes_one(name):
    kind = getattr(config, name)
    for field in dataclasses.fields(kind):
        for value in (math.nan, math.inf, -1):
            with pytest.raises(ra.RegallocError, match=f"{name}.{field.name} "):
                kind(**{field.name: value})


def test_numpys_numbers_and_negative_seeds_serve():
    assert ra.tune(PARSER, "out", np.int64(1), seed=-1, workers=np.int32(1)).searched
