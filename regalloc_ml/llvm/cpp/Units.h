// The parts of registers and spill slots that can be written on their own.
#pragma once

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/TargetRegisterInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/Target/TargetMachine.h"

namespace regalloc_ml {
using namespace llvm;

// A location is a physical register, or a spill slot numbered on from the last register. Its units are LLVM's register
// units, but numbered densely, with one more for the upper part of each of x86's vector registers and one for each
// slot.
class Units {
public:
  explicit Units(const MachineFunction &MF) {
    const TargetRegisterInfo &TRI = *MF.getSubtarget().getRegisterInfo();
    bool IsX86 = MF.getTarget().getTargetTriple().isX86();
    FirstSlot = TRI.getNumRegs();
    Lists.resize(FirstSlot);
    std::vector<int> Numbers(2 * TRI.getNumRegUnits(), -1);
    for (unsigned Reg = 1; Reg < FirstSlot; ++Reg) {
      StringRef Name = TRI.getName(Reg);
      // The x87 registers become a stack, where no name keeps its meaning.
      if (IsX86 && (Name.starts_with("FP") || Name.starts_with("ST")))
        continue;
      bool IsWide = IsX86 && (Name.starts_with("YMM") || Name.starts_with("ZMM"));
      for (MCRegUnit Unit : TRI.regunits(Reg))
        // On the other targets every write fills the nameless upper part, and passes drop the operands that say so.
        if (IsX86 || !TRI.isArtificialRegUnit(Unit))
          for (int Upper = 0; Upper <= IsWide; ++Upper) {
            int &Number = Numbers[2 * static_cast<unsigned>(Unit) + Upper];
            if (Number < 0) {
              Number = Roots.size();
              Roots.push_back({*MCRegUnitRootIterator(Unit, &TRI), Upper ? MCRegister(Reg) : MCRegister()});
            }
            Lists[Reg].push_back(Number);
          }
      // The lowest byte first, so that the units of a copy's two sides correspond. LLVM lists AH before AL.
      if (IsX86 && Lists[Reg].size() > 1 && StringRef(TRI.getName(Roots[Lists[Reg][0]].Narrow)).ends_with("H"))
        std::swap(Lists[Reg][0], Lists[Reg][1]);
    }
  }

  unsigned slot(int FrameIndex) {
    while (Lists.size() <= FirstSlot + FrameIndex)
      Lists.push_back({int(Roots.size() + Lists.size() - FirstSlot)});
    return FirstSlot + FrameIndex;
  }

  ArrayRef<int> of(unsigned Location) const { return Lists[Location]; }
  int ofRegisters() const { return Roots.size(); }
  bool isSlot(int Unit) const { return Unit >= ofRegisters(); }
  bool isSlotLocation(unsigned Location) const { return Location >= FirstSlot; }
  bool isUpper(int Unit) const { return !isSlot(Unit) && Roots[Unit].Wide; }

  bool isClobbered(int Unit, const uint32_t *Mask) const {
    return !isSlot(Unit) && MachineOperand::clobbersPhysReg(Mask, Roots[Unit].Wide ?: Roots[Unit].Narrow);
  }

  std::string name(unsigned Location, const MachineFunction &MF) const {
    return isSlotLocation(Location) ? "its spill slot" : MF.getSubtarget().getRegisterInfo()->getName(Location);
  }

private:
  struct Root {
    MCRegister Narrow, Wide;
  };

  unsigned FirstSlot;
  std::vector<SmallVector<int, 4>> Lists;
  std::vector<Root> Roots;
};

} // namespace regalloc_ml
