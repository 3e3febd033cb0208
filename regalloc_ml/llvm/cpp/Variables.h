// Which source variables each virtual register holds, in code compiled with -g.
//
// Greedy's first run takes the debug instructions out of the function, so they are read before any run, in the
// compiler's own process. Nothing here may change the function.
#pragma once

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/TargetRegisterInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/DebugInfoMetadata.h"

namespace regalloc_ml {
using namespace llvm;

// A variable, and through how many inlined calls the function reaches it.
using Variable = std::pair<const DILocalVariable *, unsigned>;
using VariablesByRegister = DenseMap<Register, SmallSetVector<Variable, 2>>;

class VariableFinder {
public:
  explicit VariableFinder(const MachineFunction &MF) : MF(MF), TRI(*MF.getSubtarget().getRegisterInfo()) {}

  VariablesByRegister find() {
    if (!MF.getFunction().getSubprogram())
      return std::move(Found);
    for (const MachineBasicBlock &Block : MF)
      for (const MachineInstr &MI : Block)
        if (unsigned Number = MI.isDebugPHI() ? MI.getOperand(1).getImm() : MI.peekDebugInstrNum())
          Numbered[Number] = &MI;
    for (const auto &Substitution : MF.DebugValueSubstitutions)
      Substitutions[Substitution.Src] = Substitution.Dest;
    for (const MachineBasicBlock &Block : MF)
      for (const MachineInstr &MI : Block)
        if (MI.isDebugValueLike() && isPlainValue(MI))
          follow(MI);
    return std::move(Found);
  }

private:
  // The register is the variable or a part of it, and not merely something that a debugger can compute it from.
  static bool isPlainValue(const MachineInstr &MI) {
    return MI.getNumDebugOperands() == 1 && !MI.isIndirectDebugValue() &&
           all_of(MI.getDebugExpression()->expr_ops(), [](const DIExpression::ExprOperand &Step) {
             return is_contained<uint64_t>({dwarf::DW_OP_LLVM_arg, dwarf::DW_OP_LLVM_fragment,
                                            dwarf::DW_OP_LLVM_convert, dwarf::DW_OP_stack_value},
                                           Step.getOp());
           });
  }

  // DBG_VALUE names a register. DBG_INSTR_REF, which x86-64 uses, names the operand or the PHI that made the value.
  void follow(const MachineInstr &Debug) {
    Variable Named{Debug.getDebugVariable(), 0};
    for (const DILocation *Place = Debug.getDebugLoc(); Place && (Place = Place->getInlinedAt());)
      ++Named.second;
    const MachineOperand &Location = Debug.getDebugOperand(0);
    if (!Location.isDbgInstrRef())
      return add(Location, Named);

    MachineFunction::DebugInstrOperandPair Source{Location.getInstrRefInstrIndex(), Location.getInstrRefOpIndex()};
    for (size_t Step = 0; Step < Substitutions.size() && Substitutions.contains(Source); ++Step)
      Source = Substitutions.lookup(Source);
    if (const MachineInstr *MI = Numbered.lookup(Source.first)) {
      if (Source.second < MI->getNumOperands())
        add(MI->getOperand(Source.second), Named);
    } else if (auto Phi = MF.DebugPHIPositions.find(Source.first); Phi != MF.DebugPHIPositions.end()) {
      Found[Phi->second.Reg].insert(Named);
    }
  }

  void add(const MachineOperand &MO, Variable Named) {
    if (!MO.isReg() || !MO.getReg())
      return;
    if (MO.getReg().isVirtual()) {
      Found[MO.getReg()].insert(Named);
      return;
    }
    // An argument or a call's result arrives in a physical register, and is then copied to a virtual one.
    const MachineBasicBlock &Block = *MO.getParent()->getParent();
    MachineBasicBlock::const_iterator At(MO.getParent());
    while (At != Block.begin() && !At->modifiesRegister(MO.getReg(), &TRI))
      --At;
    if (At->modifiesRegister(MO.getReg(), &TRI))
      ++At;
    for (; At != Block.end() && !At->modifiesRegister(MO.getReg(), &TRI); ++At)
      if (At->isCopy() && At->getOperand(0).getReg().isVirtual() && At->readsRegister(MO.getReg(), &TRI))
        Found[At->getOperand(0).getReg()].insert(Named);
  }

  const MachineFunction &MF;
  const TargetRegisterInfo &TRI;
  DenseMap<unsigned, const MachineInstr *> Numbered;
  DenseMap<MachineFunction::DebugInstrOperandPair, MachineFunction::DebugInstrOperandPair> Substitutions;
  VariablesByRegister Found;
};

} // namespace regalloc_ml
