// An edit list, as regalloc_ml/plan/edits/layout.py explains it. A test holds the two files equal.
#pragma once

#include "Record.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CRC.h"

#include <optional>

namespace regalloc_ml {

enum Action : int {
  RENAME = 0,
  ERASE = 1,
  MAKE_COPY = 2,
  MAKE_KILL = 3,
  MAKE_SPILL = 4,
  MAKE_RELOAD = 5,
  DERIVE = 6,
};

struct Edits {
  static constexpr int Version = 1;
  using Word = support::little32_t;

  struct Sizes {
    Word Version, Rows, Registers, HasRanges;
  };
  struct VirtualRegister {
    Word Class, Physical, Original;
  };
  struct Slot {
    Word Size, Owner;
  };
  struct Segment {
    Word Slot, Start, End;
  };
  struct Edit {
    Word Action, Row, IsNew, Form, Opcode, Origin, FallsBack, Positions, Load, Slot, Class, Turn, Operands;
  };
  struct Operand {
    Word Reg, Flags, Subregister, Constraint, Origin;
  };
  struct Range {
    Word Reg, Start, End, Value;
  };

  // The result points into `Bytes`. Whether its numbers fit the function is for the caller to test.
  static std::optional<Edits> parse(StringRef Bytes) {
    ColumnReader In(Bytes);
    Edits List;
    List.Digest = In.text();
    ArrayRef<Sizes> Header = In.items<Sizes>();
    In.text().split(List.Opcodes, '\n');
    List.Registers = In.items<VirtualRegister>();
    List.Slots = In.items<Slot>();
    List.Segments = In.items<Segment>();
    List.Rows = In.items<Edit>();
    List.Operands = In.items<Operand>();
    List.Ranges = In.items<Range>();
    ArrayRef<support::ulittle32_t> Checksum = In.items<support::ulittle32_t>();
    if (!In.isAtEnd() || Checksum.size() != 1 || Checksum[0] != crc32(arrayRefFromStringRef(Bytes.drop_back(8))) ||
        Header.size() != 1 || Header[0].Version != Version)
      return std::nullopt;
    List.Input = Header[0];
    return List;
  }

  StringRef Digest;
  Sizes Input;
  SmallVector<StringRef> Opcodes;
  ArrayRef<VirtualRegister> Registers;
  ArrayRef<Slot> Slots;
  ArrayRef<Segment> Segments;
  ArrayRef<Edit> Rows;
  ArrayRef<Operand> Operands;
  ArrayRef<Range> Ranges;
};

} // namespace regalloc_ml
