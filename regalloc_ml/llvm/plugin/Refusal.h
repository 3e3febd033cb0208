// Why a function cannot be captured. The rest of its module still is.
#pragma once

#include "Record.h"

#include "llvm/ADT/SetVector.h"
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

// The verifier lets a register pass if a part of it has a value, but computing the other part's range would crash.
inline MCRegister findUndefinedRegister(const MachineFunction &MF) {
  const TargetRegisterInfo &TRI = *MF.getSubtarget().getRegisterInfo();
  const MachineRegisterInfo &MRI = MF.getRegInfo();
  LiveRegUnits Defined(TRI);
  SmallSetVector<MCRegister, 16> Read;
  for (const MachineBasicBlock &Block : MF) {
    for (const auto &In : Block.liveins())
      Defined.addReg(In.PhysReg);
    for (const MachineInstr &MI : Block)
      for (const MachineOperand &MO : MI.operands())
        if (!MO.isReg() || !MO.getReg().isPhysical() || MI.isDebugInstr())
          continue;
        else if (MO.isDef())
          Defined.addReg(MO.getReg());
        else if (!MO.isUndef() && MRI.isAllocatable(MO.getReg()))
          Read.insert(MO.getReg());
  }
  for (MCRegister Reg : Read)
    for (MCRegUnit Unit : TRI.regunits(Reg))
      if (!Defined.getBitVector().test(static_cast<unsigned>(Unit)))
        return Reg;
  return MCRegister();
}

// The machine verifier's first complaint about code that greedy should be able to take, or an empty text.
// It changes the function's properties, so only the forked child may ask.
inline std::string findMalformation(MachineFunction &MF) {
  if (MCRegister Reg = findUndefinedRegister(MF))
    return "the input is malformed: $" + StringRef(MF.getSubtarget().getRegisterInfo()->getName(Reg)).lower() +
           " is read, but neither live in nor defined";
  // Hand-written input often leaves this out, and allocation does not depend on it.
  MF.getFrameInfo().setAdjustsStack(true);
  MF.getProperties().setTracksLiveness().setTiedOpsRewritten().setNoPHIs().resetIsSSA();
  std::string Report;
  raw_string_ostream Stream(Report);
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
