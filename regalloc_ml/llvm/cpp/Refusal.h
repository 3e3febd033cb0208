// Why a function cannot be captured. The rest of its module still is.
#pragma once

#include "Record.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/CodeGen/LiveRegUnits.h"
#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/Support/raw_ostream.h"

namespace regalloc_ml {

inline Record describeRefusal(const MachineFunction &MF, StringRef Cause) {
  Record Out(Tag::Refusal);
  Out << MF.getName() << Cause;
  return Out;
}

inline bool hasBundles(const MachineFunction &MF) {
  return any_of(MF, [](auto &Block) { return any_of(Block, [](const MachineInstr &MI) { return MI.isBundled(); }); });
}

// A register that is read where all or part of it has no value yet. The verifier lets most of these pass, but
// computing the range would crash. Past the entry block, a definition anywhere will do.
inline Register findUndefinedRegister(const MachineFunction &MF) {
  const TargetRegisterInfo &TRI = *MF.getSubtarget().getRegisterInfo();
  const MachineRegisterInfo &MRI = MF.getRegInfo();
  LiveRegUnits Units(TRI);
  DenseSet<Register> Virtual;
  auto IsDefined = [&](Register Reg) {
    if (Reg.isVirtual())
      return Virtual.contains(Reg);
    return !MRI.isAllocatable(Reg) || all_of(TRI.regunits(Reg), [&](MCRegUnit Unit) {
      return Units.getBitVector().test(static_cast<unsigned>(Unit));
    });
  };
  SmallVector<Register> ReadLater;
  for (const MachineBasicBlock &Block : MF) {
    for (const auto &In : Block.liveins())
      Units.addReg(In.PhysReg);
    for (const MachineInstr &MI : instructionsWithoutDebug(Block.begin(), Block.end())) {
      for (const MachineOperand &MO : MI.all_uses())
        if (MO.getReg() && !MO.isUndef() && !IsDefined(MO.getReg())) {
          if (Block.isEntryBlock())
            return MO.getReg();
          ReadLater.push_back(MO.getReg());
        }
      for (const MachineOperand &MO : MI.all_defs())
        if (MO.getReg().isVirtual())
          Virtual.insert(MO.getReg());
        else if (MO.getReg())
          Units.addReg(MO.getReg());
    }
  }
  auto Found = find_if_not(ReadLater, IsDefined);
  return Found == ReadLater.end() ? Register() : *Found;
}

// The machine verifier's first complaint about code that greedy should be able to take, or an empty text.
// It changes the function's properties, so only the forked child may ask.
inline std::string findMalformation(MachineFunction &MF) {
  std::string Report;
  raw_string_ostream Stream(Report);
  if (Register Reg = findUndefinedRegister(MF)) {
    Stream << printReg(Reg, MF.getSubtarget().getRegisterInfo());
    return "the input is malformed: " + Report + " is read, but neither live in nor defined";
  }
  // Hand-written input often leaves this out, and allocation does not depend on it.
  MF.getFrameInfo().setAdjustsStack(true);
  MF.getProperties().setTracksLiveness().setTiedOpsRewritten().setNoPHIs().resetIsSSA();
  if (MF.verify(static_cast<Pass *>(nullptr), nullptr, &Stream, /*AbortOnError=*/false))
    return "";
  StringRef First = StringRef(Report).split("*** Bad machine code: ").second.split("\n*** ").first;
  std::string Cause = "the input is malformed: " + First.split(" ***").first.str();
  if (StringRef Operand = First.split("- operand ").second; !Operand.empty())
    Cause += " (" + Operand.split(':').second.split('\n').first.trim().str() + ")";
  if (StringRef Instruction = First.split("- instruction: ").second; !Instruction.empty())
    Cause += " in `" + Instruction.split('\n').first.trim().str() + "`";
  return Cause;
}

} // namespace regalloc_ml
