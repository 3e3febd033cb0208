// Registers, classes and allocation orders, as one subtarget and one set of reserved registers have them.
#pragma once

#include "Flags.h"
#include "Options.h"

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/RegisterClassInfo.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/Function.h"
#include "llvm/Target/TargetMachine.h"

namespace regalloc_ml {

// Functions with equal keys have equal register files.
inline std::vector<uintptr_t> registerFileKey(const MachineFunction &MF) {
  std::vector<uintptr_t> Key{reinterpret_cast<uintptr_t>(&MF.getSubtarget()), MF.getFunction().getCallingConv(),
                             static_cast<uintptr_t>(MF.getTarget().getOptLevel())};
  for (const MCPhysReg *Saved = MF.getRegInfo().getCalleeSavedRegs(); *Saved; ++Saved)
    Key.push_back(*Saved);
  Key.push_back(0);
  BitVector Reserved = MF.getSubtarget().getRegisterInfo()->getReservedRegs(MF);
  for (unsigned Reg : Reserved.set_bits())
    Key.push_back(Reg);
  return Key;
}

inline void describeRegisters(Record &Out, const MachineFunction &MF, const RegisterClassInfo &Classes) {
  const TargetRegisterInfo &TRI = *MF.getSubtarget().getRegisterInfo();
  const MachineRegisterInfo &MRI = MF.getRegInfo();
  ArrayRef<uint8_t> CostTable = TRI.getRegisterCosts(MF);
  std::string Names = "noreg", IndexNames;
  Column Flags{0}, Costs{0}, Offsets{0}, Sizes{0};
  Lists Units, Subregisters;
  Units.add({});
  Subregisters.add({});
  for (unsigned Reg = 1; Reg < TRI.getNumRegs(); ++Reg) {
    Names += "\n" + StringRef(TRI.getName(Reg)).lower();
    Flags.push_back(MRI.isReserved(Reg) * flags::RESERVED | MRI.isAllocatable(Reg) * flags::ALLOCATABLE |
                    Classes.getLastCalleeSavedAlias(Reg).isValid() * flags::CALLEE_SAVED_ALIAS |
                    TRI.isCalleeSavedPhysReg(Reg, MF) * flags::CALL_PRESERVED);
    Costs.push_back(CostTable[Reg]);
    Column Own, Parts;
    for (MCRegUnit Unit : TRI.regunits(Reg))
      Own.push_back(static_cast<unsigned>(Unit));
    for (MCSubRegIndexIterator Part(Reg, &TRI); Part.isValid(); ++Part)
      Parts.insert(Parts.end(), {int(Part.getSubRegIndex()), int(Part.getSubReg().id())});
    Units.add(Own);
    Subregisters.add(Parts);
  }
  for (unsigned Index = 1; Index < TRI.getNumSubRegIndices(); ++Index) {
    IndexNames += std::string("\n") + TRI.getSubRegIndexName(Index);
    Offsets.push_back(static_cast<int16_t>(TRI.getSubRegIdxOffset(Index)));
    Sizes.push_back(static_cast<int16_t>(TRI.getSubRegIdxSize(Index)));
  }
  Out << Names << Flags << Costs << Units << Subregisters << IndexNames << Offsets << Sizes;
}

inline void describeClasses(Record &Out, const MachineFunction &MF, const RegisterClassInfo &Classes) {
  const TargetRegisterInfo &TRI = *MF.getSubtarget().getRegisterInfo();
  std::string Names;
  Lists Members, Orders, Subclasses;
  Column SpillSizes, Inflated, Priorities, Global, CopyCosts, WeightScales;
  for (const TargetRegisterClass *RC : TRI.regclasses()) {
    Names += std::string(Names.empty() ? "" : "\n") + TRI.getRegClassName(RC);
    Members.add(Column(RC->begin(), RC->end()));
    ArrayRef<MCPhysReg> Order = Classes.getOrder(RC);
    Orders.add(Column(Order.begin(), Order.end()));
    Column Smaller;
    for (const TargetRegisterClass *Other : TRI.regclasses())
      if (RC->hasSubClassEq(Other))
        Smaller.push_back(Other->getID());
    Subclasses.add(Smaller);
    SpillSizes.push_back(TRI.getSpillSize(*RC));
    const TargetRegisterClass *Largest = TRI.getLargestLegalSuperClass(RC, MF);
    Inflated.push_back((Largest ? Largest : RC)->getID());
    Priorities.push_back(RC->AllocationPriority);
    Global.push_back(RC->GlobalPriority);
    CopyCosts.push_back(RC->getCopyCost());
    WeightScales.push_back(TRI.getSpillWeightScaleFactor(RC) * 1024);
  }
  Out << Names << Members << Orders << Subclasses << SpillSizes << Inflated << Priorities << Global << CopyCosts
      << WeightScales;
}

inline Record describeRegisterFile(const MachineFunction &MF, const RegisterClassInfo &Classes) {
  const TargetSubtargetInfo &Subtarget = MF.getSubtarget();
  const TargetRegisterInfo &TRI = *Subtarget.getRegisterInfo();
  Record Out(Tag::RegisterFile);
  Out << Triple::getArchTypeName(MF.getTarget().getTargetTriple().getArch())
      << Column{int(TRI.getNumRegUnits()),
                saturated(givenOption<unsigned>("regalloc-csr-first-time-cost").value_or(TRI.getCSRFirstUseCost())),
                givenOption<bool>("enable-local-reassign").value_or(false) ||
                    Subtarget.enableRALocalReassignment(MF.getTarget().getOptLevel()),
                givenOption<bool>("greedy-reverse-local-assignment").value_or(TRI.reverseLocalAssignment()),
                givenOption<bool>("greedy-regclass-priority-trumps-globalness")
                    .value_or(TRI.regClassPriorityTrumpsGlobalness(MF)),
                Subtarget.getInstrInfo()->isSubregFoldable()};
  describeRegisters(Out, MF, Classes);
  describeClasses(Out, MF, Classes);
  describeOptions(Out);
  return Out;
}

} // namespace regalloc_ml
