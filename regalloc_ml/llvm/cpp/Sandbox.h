// A scratch block where copies of instructions, on registers of their own, are shown to the target's hooks.
// The block is not in the function, which only gains unused registers and, from some hooks, slots and constants.
#pragma once

#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineInstrBuilder.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/RegisterClassInfo.h"
#include "llvm/CodeGen/TargetFrameLowering.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"

namespace regalloc_ml {
using namespace llvm;

// A trace keeps only the operands that name a register; their "position" counts just those.
inline bool isKept(const MachineOperand &MO) { return MO.isReg() && MO.getReg().isValid(); }

inline int positionOf(const MachineInstr &MI, unsigned OperandNumber) {
  return std::count_if(MI.operands_begin(), MI.operands_begin() + OperandNumber, isKept);
}

class Sandbox {
public:
  using Renaming = SmallDenseMap<Register, Register, 8>;

  Sandbox(MachineFunction &MF, const RegisterClassInfo &Classes)
      : MF(MF), MRI(MF.getRegInfo()), TII(*MF.getSubtarget().getInstrInfo()),
        TRI(*MF.getSubtarget().getRegisterInfo()), Classes(Classes), Block(*MF.CreateMachineBasicBlock()) {}

  Sandbox(const Sandbox &) = delete;

  ~Sandbox() {
    clear();
    MF.deleteMachineBasicBlock(&Block);
  }

  // Append a copy of MI whose virtual registers are fresh, yet equal where MI's are.
  MachineInstr &copy(const MachineInstr &MI, Renaming &Fresh) {
    MachineInstr *Copy = MF.CloneMachineInstr(&MI);
    for (MachineOperand &MO : Copy->operands()) {
      if (!MO.isReg() || !MO.getReg().isVirtual())
        continue;
      Register &New = Fresh[MO.getReg()];
      if (!New)
        New = MRI.cloneVirtualRegister(MO.getReg());
      MO.setReg(New);
    }
    Block.push_back(Copy);
    return *Copy;
  }

  MachineInstr &copy(const MachineInstr &MI) {
    Renaming Fresh;
    return copy(MI, Fresh);
  }

  // True if MI reads and writes Reg, and a split may leave the two in different registers.
  static bool mayComeApart(const MachineInstr &MI, Register Reg) {
    bool Reads = false, Writes = false;
    for (const MachineOperand &MO : MI.operands()) {
      if (!MO.isReg() || MO.getReg() != Reg)
        continue;
      if (MO.isTied() || (MO.isDef() && MO.readsReg()))
        return false;
      (MO.isDef() ? Writes : Reads) = true;
    }
    return Reads && Writes;
  }

  Register separateDefs(MachineInstr &MI, Register Reg) {
    Register New = MRI.cloneVirtualRegister(Reg);
    for (MachineOperand &MO : MI.all_defs())
      if (MO.getReg() == Reg)
        MO.setReg(New);
    return New;
  }

  MachineInstrBuilder marker() { return BuildMI(Block, Block.end(), DebugLoc(), TII.get(TargetOpcode::KILL)); }

  // What the target makes of MI where all the physical registers that it clobbers are live.
  MachineInstr &rematerializeSparingClobbers(const MachineInstr &MI) {
    MachineInstrBuilder Reader = marker();
    for (const MachineOperand &MO : MI.all_defs())
      if (MO.getReg().isPhysical())
        Reader.addReg(MO.getReg(), RegState::Implicit);
    TII.reMaterialize(Block, Reader.getInstr(), MI.getOperand(0).getReg(), 0, MI);
    return *std::prev(Reader->getIterator());
  }

  // MI with a slot or a load in place of the operands `Numbers`, which name Reg. Null unless that is one instruction.
  template <typename Place> MachineInstr *fold(MachineInstr &MI, ArrayRef<unsigned> Numbers, Register Reg, Place &&From) {
    size_t Before = Block.size();
    MachineInstr *Folded = TII.foldMemoryOperand(MI, Numbers, From);
    if (!Folded || Block.size() != Before + 1)
      return nullptr;
    for (unsigned Number = Folded->getNumOperands(); Number--;)
      if (const MachineOperand &MO = Folded->getOperand(Number); isKept(MO) && MO.isImplicit() && MO.getReg() == Reg)
        Folded->removeOperand(Number);
    return Folded;
  }

  int createSlot(const TargetRegisterClass &RC, unsigned Size) {
    Align Alignment = TRI.getSpillAlign(RC);
    if (!TRI.canRealignStack(MF))
      Alignment = std::min(Alignment, MF.getSubtarget().getFrameLowering()->getStackAlign());
    return MF.getFrameInfo().CreateSpillStackObject(Size, Alignment);
  }

  int slotFor(const TargetRegisterClass &RC) {
    auto [Entry, IsNew] = Slots.try_emplace(&RC);
    if (IsNew)
      Entry->second = createSlot(RC, TRI.getSpillSize(RC));
    return Entry->second;
  }

  void clear() { Block.erase(Block.begin(), Block.end()); }

  MachineFunction &MF;
  MachineRegisterInfo &MRI;
  const TargetInstrInfo &TII;
  const TargetRegisterInfo &TRI;
  const RegisterClassInfo &Classes;
  MachineBasicBlock &Block;

private:
  DenseMap<const TargetRegisterClass *, int> Slots;
};

} // namespace regalloc_ml
