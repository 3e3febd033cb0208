"""The flags that several commands share. It imports little, since `cc` is one of them."""

from typing import Final

from absl import flags as absl_flags

POLICY_HELP: Final = (
    "heuristic, random[:SEED], search[:EFFORT], unguided, fixed, optimal[:SECONDS], "
    "a shipped model, a path or file.py:name"
)


def define_policy_flag(flags: absl_flags.FlagValues) -> None:
    text = f"{POLICY_HELP} (default: the target's model, else heuristic)"
    absl_flags.DEFINE_string("policy", None, text, flag_values=flags)


def define_batch_flags(flags: absl_flags.FlagValues, record: str = "line") -> None:
    text = "Processes to run at once (default: one per core)"
    absl_flags.DEFINE_integer("workers", None, text, lower_bound=1, flag_values=flags)
    absl_flags.DEFINE_boolean("json", False, f"Print one JSON object per {record}", flag_values=flags)


def define_settings_flags(flags: absl_flags.FlagValues) -> None:
    text = (
        "The cost model: score, work, size or FILE.py:NAME "
        "(default: results have LLVM's score, while `search` and a new plan lower work)"
    )
    absl_flags.DEFINE_string("cost", None, text, flag_values=flags)
    absl_flags.DEFINE_multi_string(
        "gin_file", [], "A gin file, or the name of a bundled one", flag_values=flags
    )
    absl_flags.DEFINE_multi_string(
        "gin_param", [], "A gin binding, applied after the files", flag_values=flags
    )


def changes_settings(flags: absl_flags.FlagValues) -> bool:
    return bool(flags.cost is not None or flags.gin_file or flags.gin_param)


def define_backend_flag(flags: absl_flags.FlagValues) -> None:
    text = "llvm runs each trace's recorded compiler command again"
    absl_flags.DEFINE_enum("backend", "twin", ["twin", "llvm"], text, flag_values=flags)


def define_cluster_flag(flags: absl_flags.FlagValues) -> None:
    text = "Run the workers on the Ray cluster at HOST:PORT, by default one for each of its CPUs"
    absl_flags.DEFINE_string("ray_address", None, text, flag_values=flags)
