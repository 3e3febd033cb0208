"""What refining did, for `explain`."""

from typing import Final, NamedTuple

# Plans store the kinds as text, and `explain --json` gives them.
REASSIGNED: Final = "rerouted"
DISPLACED: Final = "displaced"
SHARED_SAVE: Final = "shared a save"
VACATED: Final = "vacated"
SANK_PROLOGUE: Final = "sank the prologue"


class Move(NamedTuple):
    """Values that were taken out of the allocation and put back together.

    Attributes:
        kind: `REASSIGNED` to free registers; `DISPLACED`, where the first value took a register from the others;
            `SHARED_SAVE`, where spilled values took turns in one more callee-saved register;
            `VACATED`, where all left some callee-saved registers; or `SANK_PROLOGUE`, where they left
            the callee-saved registers and slots in the blocks that kept the prologue from running less often.
        values: Virtual registers of the input, as `format_virtual` takes them.
        register: The one that was taken or vacated, or "".
        saved: Under the cost model, as estimated at the time. It is negative for a move that made way for later ones.
    """

    kind: str
    values: tuple[int, ...]
    register: str
    saved: float
