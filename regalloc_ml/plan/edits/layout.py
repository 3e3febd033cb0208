"""The layout of an edit list. docs/formats.md describes it, and the plugin's Edits.h reads it.

A list names only the rows that differ from the input's, in their order in the code. Its new rows are numbered from
the function's `row_count` on, in that order too.
"""

from typing import Final

from regalloc_ml.support.errors import RegallocError

VERSION: Final = 1

# What becomes of a row.
RENAME: Final = 0  # The input's instruction stays, with other registers.
ERASE: Final = 1  # A new row that is erased only marks where a segment starts or ends.
MAKE_COPY: Final = 2
MAKE_KILL: Final = 3
MAKE_SPILL: Final = 4
MAKE_RELOAD: Final = 5
DERIVE: Final = 6  # A clone of the origin, then perhaps its fallback, then perhaps a fold.

# The fields of an edit.
EDIT_ACTION: Final = 0
EDIT_ROW: Final = 1  # The input row that it replaces or, if it is new, the last one before it.
EDIT_IS_NEW: Final = 2
EDIT_FORM: Final = 3
EDIT_OPCODE: Final = 4  # In the list's names. The plugin refuses the list if the target builds another.
EDIT_ORIGIN: Final = 5
EDIT_FALLS_BACK: Final = 6
EDIT_POSITIONS: Final = 7  # The operands to fold, as bits.
EDIT_LOAD: Final = 8  # The input row of the load to fold in, or NONE for the slot.
EDIT_SLOT: Final = 9
EDIT_CLASS: Final = 10  # Whose spill or reload it is.
EDIT_TURN: Final = 11  # Instructions are built in this order, which is that of the constants that folds add.
EDIT_OPERANDS: Final = 12
EDIT_FIELDS: Final = 13

# An operand is its register (a physical one negated), flags, subregister, constraint and input operand.
OPERAND_FIELDS: Final = 5
# A register is its class, its physical register and its original.
REGISTER_FIELDS: Final = 3
# A segment of a live range is its register, its start, its end and its value's definition.
RANGE_FIELDS: Final = 4


class EditsError(RegallocError):
    """An allocation that no edit list can carry, or a list that is damaged or is another function's."""
