// How a trace and an edit list number a function's rows and registers, and the hash that ties them to it.
// Nothing here changes the function.
#pragma once

#include "Unwinding.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/CodeGen/MachineBlockFrequencyInfo.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/SlotIndexes.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/xxhash.h"

namespace regalloc_ml {
using namespace llvm;

// Hints of a target's own type are not modelled: the three targets have none outside special extensions.
inline ArrayRef<Register> hintsOf(const MachineRegisterInfo &MRI, Register Reg) {
  const auto *Hints = MRI.getRegAllocationHints(Reg);
  return Hints && Hints->first == 0 ? ArrayRef<Register>(Hints->second) : ArrayRef<Register>();
}

// Most of LLVM's virtual registers are unused by now. The rest keep their order, which breaks ties.
inline MapVector<Register, int> numberVirtualRegisters(const MachineRegisterInfo &MRI) {
  BitVector Needed(MRI.getNumVirtRegs());
  for (unsigned Index = 0; Index < MRI.getNumVirtRegs(); ++Index) {
    Register Reg = Register::index2VirtReg(Index);
    if (MRI.reg_nodbg_empty(Reg))
      continue;
    Needed.set(Index);
    for (Register Hint : hintsOf(MRI, Reg))
      if (Hint.isVirtual())
        Needed.set(Hint.virtRegIndex());
  }
  MapVector<Register, int> Numbers;
  for (unsigned Index : Needed.set_bits())
    Numbers.insert({Register::index2VirtReg(Index), int(Numbers.size())});
  return Numbers;
}

// A row is an entry of the slot index list: an instruction, a block's boundary, or a deleted instruction's gap.
inline std::vector<SlotIndex> listRows(SlotIndexes &Indexes) {
  std::vector<SlotIndex> Rows{Indexes.getZeroIndex()};
  while (Rows.back() != Indexes.getLastIndex())
    Rows.push_back(Rows.back().getNextIndex());
  return Rows;
}

// It covers all that the checker's proof rests on, and the frequencies. It leaves out what an edit elsewhere in the
// file would change: source places, the names of globals, and LLVM's own numbers for registers.
class Digester {
public:
  explicit Digester(const MachineFunction &MF)
      : MF(MF), MRI(MF.getRegInfo()), TII(*MF.getSubtarget().getInstrInfo()), TRI(*MRI.getTargetRegisterInfo()),
        Virtual(numberVirtualRegisters(MRI)) {}

  std::string digest(SlotIndexes &Indexes, const MachineBlockFrequencyInfo &Frequencies) {
    addContext();
    for (Register Reg : Virtual.keys())
      add(MRI.getRegClassOrNull(Reg) ? MRI.getRegClass(Reg)->getID() : 0);
    for (const MachineBasicBlock &Block : MF) {
      add(Block.getNumber(), Frequencies.getBlockFreq(&Block).getFrequency(), Block.isEHPad(), Block.isEHFuncletEntry(),
          Block.isInlineAsmBrIndirectTarget(), Block.succ_size());
      for (const MachineBasicBlock *After : Block.successors())
        add(After->getNumber());
      for (const auto &In : Block.liveins())
        add(In.PhysReg.id());
    }
    for (SlotIndex Row : listRows(Indexes))
      if (const MachineInstr *MI = Indexes.getInstructionFromIndex(Row))
        addInstruction(*MI);
      else
        add(~0);
    XXH128_hash_t Hash = xxh3_128bits({reinterpret_cast<const uint8_t *>(Words.data()), Words.size() * 8});
    std::string Bytes(16, 0);
    support::endian::write64le(&Bytes[0], Hash.low64);
    support::endian::write64le(&Bytes[8], Hash.high64);
    return Bytes;
  }

private:
  template <typename... Numbers> void add(Numbers... Values) {
    (Words.push_back(support::ulittle64_t(static_cast<uint64_t>(Values))), ...);
  }

  void addText(StringRef Text) { add(xxh3_64bits(Text)); }

  void addBits(const APInt &Bits) {
    for (unsigned Word = 0; Word < Bits.getNumWords(); ++Word)
      add(Bits.getRawData()[Word]);
  }

  void addContext() {
    const TargetSubtargetInfo &Subtarget = MF.getSubtarget();
    const Function &F = MF.getFunction();
    // ThinLTO's suffix is a hash of the whole module.
    for (StringRef Text : {StringRef(LLVM_VERSION_STRING), MF.getName().split(".llvm.").first, Subtarget.getCPU(),
                           Triple::getArchTypeName(Subtarget.getTargetTriple().getArch())})
      addText(Text);
    for (unsigned Feature = 0; Feature < Subtarget.getFeatureBits().size(); ++Feature)
      if (Subtarget.getFeatureBits()[Feature])
        add(Feature);
    auto Count = F.getEntryCount();
    add(~0, F.getCallingConv(), F.hasOptSize(), F.hasMinSize(), Count ? Count->getCount() : ~uint64_t(0),
        MF.exposesReturnsTwice(), TRI.canRealignStack(MF), MRI.subRegLivenessEnabled());
    for (const MCPhysReg *Saved = MRI.getCalleeSavedRegs(); *Saved; ++Saved)
      add(*Saved);
    add(~0);
    BitVector Reserved = TRI.getReservedRegs(MF);
    for (unsigned Reg : Reserved.set_bits())
      add(Reg);
    // The proof for such a function rests on the unwinder too. An edit list that was proved without it must not match.
    if (misjudgesUnwinding(MF))
      add(~0, hasWin64Unwinder(MF));
  }

  void addInstruction(const MachineInstr &MI) {
    bool BeforeStore = false, AfterStore = true;
    add(MI.getOpcode(), MI.getFlags(), MI.getNumOperands(), MI.getParent()->getNumber(), MI.isSafeToMove(BeforeStore),
        MI.isSafeToMove(AfterStore), TII.isReMaterializable(MI));
    for (const MachineMemOperand *Access : MI.memoperands())
      add(Access->getFlags(), Access->getSize().toRaw(), Access->getAlign().value(), Access->getMergedOrdering());
    for (const MachineOperand &MO : MI.operands())
      addOperand(MO);
  }

  void addOperand(const MachineOperand &MO) {
    add(MO.getType() | MO.getTargetFlags() << 8);
    if (MO.isReg()) {
      Register Reg = MO.getReg();
      add(Reg.isVirtual() ? Virtual.lookup(Reg) + 1 : -int(Reg.id()), MO.getSubReg(),
          MO.isDef() | MO.isImplicit() << 1 | MO.isUndef() << 2 | MO.isDead() << 3 | MO.isEarlyClobber() << 4 |
              MO.isTied() << 5);
    } else if (MO.isImm()) {
      add(MO.getImm());
    } else if (MO.isCImm() || MO.isFPImm()) {
      addBits(MO.isCImm() ? MO.getCImm()->getValue() : MO.getFPImm()->getValueAPF().bitcastToAPInt());
    } else if (MO.isMBB()) {
      add(MO.getMBB()->getNumber());
    } else if (MO.isFI() || MO.isCPI() || MO.isJTI()) {
      add(MO.getIndex());
    } else if (MO.isGlobal()) {
      const auto *Callee = dyn_cast<Function>(MO.getGlobal());
      add(MO.getOffset(), Callee && Callee->hasFnAttribute(Attribute::ReturnsTwice));
    } else if (MO.isSymbol()) {
      addText(MO.getSymbolName());
    } else if (MO.isRegMask()) {
      addText({reinterpret_cast<const char *>(MO.getRegMask()), 4 * MachineOperand::getRegMaskSize(TRI.getNumRegs())});
    }
  }

  const MachineFunction &MF;
  const MachineRegisterInfo &MRI;
  const TargetInstrInfo &TII;
  const TargetRegisterInfo &TRI;
  MapVector<Register, int> Virtual;
  std::vector<support::ulittle64_t> Words;
};

} // namespace regalloc_ml
