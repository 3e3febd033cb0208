// The bytes of machine code, before branches are relaxed, and how they depend on registers that are still to be chosen.
// Asking leaves nothing behind in the function or in its module.
#pragma once

#include "Sandbox.h"

#include "llvm/CodeGen/TargetLowering.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCFixup.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"

namespace regalloc_ml {

// regalloc_ml/machine/encodings.py explains these, and a test holds the two files equal.
enum Mark : int {
  NEEDS_SUBSET = 1 << 0,
  NEEDS_LOW_BYTE = 1 << 1,
  BASE_WITHOUT_INDEX = 1 << 2,
  BASE_WITHOUT_OFFSET = 1 << 3,
  NEEDS_ACCUMULATOR = 1 << 4,
  SHARES_RESULT = 1 << 5,
  MARK_BITS = 6,
  MARKED_OPERANDS = 5,
};

struct Encoding {
  // The bytes with the best registers, and what missing the short form adds.
  int Size = 0, Penalty = 0;
  // For each of the first operands, the flags that say which registers lengthen it.
  int Marks = 0;

  void mark(const MachineOperand &MO, int Flags) {
    if (int Position = positionOf(*MO.getParent(), MO.getOperandNo()); Position < MARKED_OPERANDS)
      Marks |= Flags << Position * MARK_BITS;
  }
};

// Numbers the encodings of one function. Instructions share a number if they differ only in virtual registers.
class Encoder {
public:
  explicit Encoder(MachineFunction &MF)
      : MF(MF), TII(*MF.getSubtarget().getInstrInfo()), TRI(*MF.getSubtarget().getRegisterInfo()),
        Target(MF.getTarget().getTargetTriple()) {
    if (!Target.isX86())
      return;
    // A context of our own takes the encoder's expressions and complaints.
    Context.emplace(Target, MF.getTarget().getMCAsmInfo(), &TRI, &MF.getSubtarget());
    Context->setDiagnosticHandler([](auto &&...) {});
    Emitter.reset(MF.getTarget().getTarget().createMCCodeEmitter(TII, *Context));
  }

  int number(const MachineInstr &MI) {
    auto [Entry, IsNew] = Numbers.try_emplace(keyOf(MI, false), All.size());
    if (IsNew && Emitter) {
      // Encoding takes long, and most of x86's instructions differ only in constants of the same length.
      auto [Alike, IsFirst] = Lengths.try_emplace(keyOf(MI, true), All.size());
      All.push_back(IsFirst ? encode(MI) : Encoding(All[Alike->second]));
    } else if (IsNew) {
      All.push_back(encode(MI));
    }
    return Entry->second;
  }

  std::vector<Encoding> All;

private:
  static constexpr int NearBlocks = 12, SmallOffset = 8, Address = 0x12345678;

  // A hash of all but the virtual registers. `ByLength` takes x86's constants that are equally long as one.
  static uint64_t keyOf(const MachineInstr &MI, bool ByLength) {
    if (MI.isCopy() || !MI.getNumExplicitOperands())
      return MI.getOpcode();
    uint64_t Key = MI.getOpcode();
    for (const MachineOperand &MO : MI.explicit_operands()) {
      uint64_t Part = 0;
      if (MO.isReg())
        Part = MO.getReg().isVirtual() ? ~0u : MO.getReg().id();
      else if (int64_t Value = MO.isImm() ? MO.getImm() : 0; ByLength)
        Part = !Value + 2 * isInt<8>(Value) + 4 * isInt<8>(uint64_t(Value) + SmallOffset);
      else
        Part = MO.isImm() ? Value : size_t(hash_value(MO)) + (MO.isMBB() && isNear(MO));
      Key = (rotl(Key * 0x9E3779B97F4A7C15 + MO.getType(), 29) ^ Part) * 0x9E3779B97F4A7C15;
    }
    // The map reserves the highest keys.
    return Key >> 1;
  }

  // Whether a short branch is likely to reach.
  static bool isNear(const MachineOperand &MO) {
    const MachineBasicBlock *From = MO.getParent()->getParent();
    return From && std::abs(MO.getMBB()->getNumber() - From->getNumber()) <= NearBlocks;
  }

  static bool isOpen(const MachineOperand &MO) { return MO.isReg() && MO.getReg().isVirtual(); }

  // The register with this number in the hardware that an operand allows, if any.
  MCRegister numbered(const MachineOperand &MO, unsigned Number) const {
    for (MCPhysReg Reg : classOf(MO))
      if (TRI.getEncodingValue(Reg) == Number)
        return Reg;
    return {};
  }

  MCRegister numberedOrFirst(const MachineOperand &MO, unsigned Number) const {
    MCRegister Reg = numbered(MO, Number);
    return Reg ? Reg : MCRegister(classOf(MO).getRegister(0));
  }

  const TargetRegisterClass &classOf(const MachineOperand &MO) const {
    const TargetRegisterClass *RC = TII.getRegClass(MO.getParent()->getDesc(), MO.getOperandNo());
    return RC ? *RC : *MF.getRegInfo().getRegClass(MO.getReg());
  }

  Encoding encode(const MachineInstr &MI) {
    // A copy's size follows from its registers alone.
    if (MI.isMetaInstruction() || MI.isCopyLike() || MI.isInlineAsm() || TII.isFrameInstr(MI))
      return {};
    if (Target.isX86())
      return encodeX86(MI);
    if (Target.isRISCV() && !MI.isPseudo())
      return encodeRISCV(MI);
    StringRef Name = TII.getName(MI.getOpcode());
    if (Name == "MOVi32imm" || Name == "MOVi64imm")
      return {4 * movesFor(MI.getOperand(1).getImm(), Name == "MOVi32imm" ? 32 : 64)};
    if (Name.starts_with("MOVaddr") || Name == "LOADgot")
      return {8};
    if (Name == "PseudoBR" || Name == "PseudoRET")
      return {hasCompressed() ? 2 : 4};
    return {int(TII.getInstSizeInBytes(MI))};
  }

  bool hasCompressed() const { return MF.getSubtarget().getTargetLowering()->getMinFunctionAlignment() < Align(4); }

  // AArch64 sets 16 bits at a time, starting from all zeros or all ones, or a repeated run of ones at once.
  static int movesFor(uint64_t Value, unsigned Width) {
    int NotZeros = 0, NotOnes = 0;
    for (unsigned Shift = 0; Shift < Width; Shift += 16) {
      NotZeros += uint16_t(Value >> Shift) != 0;
      NotOnes += uint16_t(Value >> Shift) != 0xFFFF;
    }
    Value = Width == 32 ? uint32_t(Value) * 0x100000001 : Value;
    int Edges = popcount(Value ^ rotl(Value, 1));
    bool IsPattern = has_single_bit(unsigned(Edges)) && rotl(Value, 128 / Edges) == Value;
    return IsPattern ? 1 : std::max(1, std::min(NotZeros, NotOnes));
  }

  // A compressed form may need registers from x8 to x15, and the result in the register of a source.
  Encoding encodeRISCV(const MachineInstr &MI) {
    MachineBasicBlock *Scratch = MF.CreateMachineBasicBlock();
    MachineInstr *Copy = MF.CloneMachineInstr(&MI);
    Scratch->push_back(Copy);
    SmallVector<unsigned, 3> Open;
    for (const MachineOperand &MO : MI.explicit_operands()) {
      unsigned Number = MO.getOperandNo();
      if (isOpen(MO))
        Open.push_back(Number);
      else if (MO.isMBB() && isNear(MO))
        Copy->getOperand(Number).ChangeToImmediate(SmallOffset);
      else if (MO.isFI())
        Copy->getOperand(Number).ChangeToRegister(
            MF.getSubtarget().getTargetLowering()->getStackPointerRegisterToSaveRestore(), false);
      else if (MO.isImm() && Number && MI.getOperand(Number - 1).isFI())
        Copy->getOperand(Number).setImm(MO.getImm() + SmallOffset);
    }
    // The registers count up from `First`, but operand `Shared` has the result's.
    auto SizeWith = [&](unsigned First, unsigned Shared) {
      for (unsigned Number : Open)
        Copy->getOperand(Number).setReg(numberedOrFirst(MI.getOperand(Number), First + Number * (Number != Shared)));
      return int(TII.getInstSizeInBytes(*Copy));
    };
    constexpr unsigned Inside = 10, Outside = 18;
    Encoding Result{SizeWith(Inside, 0)};
    int Long = MI.getDesc().getSize();
    unsigned Shared = 0;
    if (Result.Size == Long && is_contained(Open, 0) && MI.getOperand(0).isDef())
      for (unsigned Number : drop_begin(Open))
        if (int Size = SizeWith(Inside, Number); Size < Long) {
          Result.Size = Size, Shared = Number;
          Result.mark(MI.getOperand(Number), SHARES_RESULT);
        }
    if (Result.Size < Long && SizeWith(Outside, Shared) == Long)
      for (unsigned Number : Open)
        Result.mark(MI.getOperand(Number), NEEDS_SUBSET);
    Result.Penalty = Result.Marks ? Long - Result.Size : 0;
    Scratch->clear();
    MF.deleteMachineBasicBlock(Scratch);
    return Result;
  }

  // x86 does not tell an instruction's size, so it is encoded, with one register after the other replaced.
  Encoding encodeX86(const MachineInstr &MI) {
    StringRef Name = TII.getName(MI.getOpcode());
    MCInst Lowered;
    Lowered.setOpcode(MI.getOpcode());
    // These become an OR, which is as long as the ADD whose opcode comes shortly before.
    if (Name.consume_back("_DB"))
      for (unsigned Opcode = MI.getOpcode(); Opcode + 32 > MI.getOpcode(); --Opcode)
        if (TII.getName(Opcode) == Name)
          Lowered.setOpcode(Opcode);
    if (TII.get(Lowered.getOpcode()).isPseudo())
      return expandedX86(MI, Name);

    // The numbers of rcx, which is never special, and of r9, r12 and r13.
    constexpr unsigned Plain = 1, Extended = 9, NeedsIndex = 12, NeedsOffset = 13;
    bool HasHighByte = false;
    for (const MachineOperand &MO : MI.explicit_operands()) {
      unsigned Number = MO.getOperandNo();
      if (MO.isReg() || MO.isFI()) {
        Register Given = MO.isFI() ? TRI.getFrameRegister(MF) : MO.getReg();
        MCRegister Reg = isOpen(MO) ? numberedOrFirst(MO, Plain) : Given.asMCReg();
        HasHighByte |= Reg && is_contained({"AH", "BH", "CH", "DH"}, StringRef(TRI.getName(Reg)));
        Lowered.addOperand(MCOperand::createReg(Reg));
      } else {
        bool IsInFrame = Number >= 3 && MI.getOperand(Number - 3).isFI();
        Lowered.addOperand(MCOperand::createImm(MO.isImm() ? MO.getImm() + IsInFrame * SmallOffset : Address));
      }
    }
    int Usual = emittedSize(Lowered);
    // Not all pseudo-instructions say that they are.
    if (!Usual)
      return expandedX86(MI, Name);
    // A later pass has the load of a byte clear the rest of its register.
    bool IsWidened = Name == "MOV8rm" && isOpen(MI.getOperand(0)) && !MF.getFunction().hasOptSize();
    Encoding Result{Usual + IsWidened};
    for (const MachineOperand &MO : MI.explicit_operands()) {
      // No prefix may stand beside a high byte, and the encoder would end the process.
      if (!isOpen(MO) || HasHighByte)
        continue;
      auto SizeWith = [&](unsigned Number) {
        MCRegister Reg = numbered(MO, Number);
        MCInst Changed = Lowered;
        Changed.getOperand(MO.getOperandNo()).setReg(Reg);
        return Reg ? emittedSize(Changed) : 0;
      };
      int Prefixed = SizeWith(Extended), Bits = TRI.getRegSizeInBits(classOf(MO)).getKnownMinValue();
      if (Prefixed > Usual) {
        Result.Penalty = Prefixed - Usual;
        Result.mark(MO, Bits == 8 && !IsWidened ? NEEDS_LOW_BYTE : NEEDS_SUBSET);
      }
      // An address is a base, a scale, an index, an offset and a segment.
      if (Prefixed && MO.getOperandNo() + 4 < Lowered.size() && MI.getOperand(MO.getOperandNo() + 1).isImm())
        Result.mark(MO, (SizeWith(NeedsIndex) > Prefixed) * BASE_WITHOUT_INDEX |
                            (SizeWith(NeedsOffset) > Prefixed) * BASE_WITHOUT_OFFSET);
    }
    shortenImmediate(MI, Name, Result);
    return Result;
  }

  int emittedSize(const MCInst &Lowered) const {
    SmallVector<char, 16> Bytes;
    SmallVector<MCFixup, 2> Fixups;
    Emitter->encodeInstruction(Lowered, Bytes, Fixups, MF.getSubtarget());
    return Bytes.size();
  }

  // The printer takes a form with a byte for a small immediate, and else one for the accumulator.
  void shortenImmediate(const MachineInstr &MI, StringRef Name, Encoding &Result) const {
    StringRef Operation = Name.take_while(isUpper), Rest = Name.drop_front(Operation.size());
    unsigned Bits = 0;
    if (Rest.consumeInteger(10, Bits) ||
        !is_contained({"ri", "ri32", "mi", "mi32", "rri", "rri32", "rmi", "rmi32"}, Rest) ||
        !is_contained({"ADC", "ADD", "AND", "CMP", "IMUL", "OR", "SBB", "SUB", "TEST", "XOR"}, Operation))
      return;
    const MachineOperand &First = MI.getOperand(0), &Last = MI.getOperand(MI.getNumExplicitOperands() - 1);
    if (Bits > 8 && Operation != "TEST" && Last.isImm() && isInt<8>(Last.getImm())) {
      Result.Size -= Bits == 16 ? 1 : 3;
    } else if (Rest.starts_with("ri") && isOpen(First)) {
      --Result.Size;
      Result.mark(First, NEEDS_ACCUMULATOR);
    } else if (Rest.starts_with("ri")) {
      Result.Size -= TRI.getEncodingValue(First.getReg()) == 0;
    }
  }

  // What a later pass makes of a pseudo-instruction. Most become one operation on registers.
  static Encoding expandedX86(const MachineInstr &MI, StringRef Name) {
    if (MI.isReturn())
      return {MI.isCall() ? 5 : 1};
    Encoding Result{Name == "MOV32r0" ? 2 : Name == "MOV32ri64" ? 5 : Name == "MOV32r1" || Name == "MOV32r_1" ? 4 : 3};
    if (MI.getNumExplicitDefs() && isOpen(MI.getOperand(0))) {
      Result.Penalty = 1;
      Result.mark(MI.getOperand(0), NEEDS_SUBSET);
    }
    return Result;
  }

  MachineFunction &MF;
  const TargetInstrInfo &TII;
  const TargetRegisterInfo &TRI;
  const Triple &Target;
  std::optional<MCContext> Context;
  std::unique_ptr<MCCodeEmitter> Emitter;
  DenseMap<uint64_t, int> Numbers, Lengths;
};

// Of finished code, without inline assembly and padding.
inline unsigned codeSize(const MachineFunction &MF) {
  Encoder Sizes(const_cast<MachineFunction &>(MF));
  unsigned Size = 0;
  for (const MachineBasicBlock &Block : MF)
    for (const MachineInstr &MI : Block.instrs())
      if (!MI.isMetaInstruction() && !MI.isBundle()) {
        int Number = Sizes.number(MI);
        Size += Sizes.All[Number].Size;
      }
  return Size;
}

} // namespace regalloc_ml
