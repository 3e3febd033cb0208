"""The flag of the commands that can run on a cluster."""

from absl import flags as absl_flags


def define_cluster_flag(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_string(
        "ray_address",
        None,
        "Run the workers on the Ray cluster at HOST:PORT, by default one for each of its CPUs",
        flag_values=flags,
    )
