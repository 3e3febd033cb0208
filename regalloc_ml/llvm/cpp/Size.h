// The bytes of finished machine code, before branches are relaxed.
#pragma once

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCExpr.h"
#include "llvm/MC/MCFixup.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"

namespace regalloc_ml {
using namespace llvm;

// x86 does not tell an instruction's size, so it is encoded. The printer would shorten some immediates further.
inline unsigned encodedSize(const MachineInstr &MI, const MCCodeEmitter &Encoder, const MCExpr *Address) {
  // Such as tail calls and inline assembly, which no allocation adds or removes.
  if (MI.isPseudo() || MI.isCall())
    return 0;
  MCInst Lowered;
  Lowered.setOpcode(MI.getOpcode());
  for (const MachineOperand &MO : MI.explicit_operands())
    Lowered.addOperand(MO.isReg()   ? MCOperand::createReg(MO.getReg().asMCReg())
                       : MO.isImm() ? MCOperand::createImm(MO.getImm())
                                    : MCOperand::createExpr(Address));
  SmallVector<char, 16> Bytes;
  SmallVector<MCFixup, 2> Fixups;
  Encoder.encodeInstruction(Lowered, Bytes, Fixups, MI.getMF()->getSubtarget());
  return Bytes.size();
}

// It adds a symbol, so only a forked child may ask.
inline unsigned codeSize(const MachineFunction &MF) {
  const TargetInstrInfo &TII = *MF.getSubtarget().getInstrInfo();
  MCContext &Context = MF.getContext();
  std::unique_ptr<MCCodeEmitter> Encoder;
  if (MF.getTarget().getTargetTriple().isX86())
    Encoder.reset(MF.getTarget().getTarget().createMCCodeEmitter(TII, Context));
  const MCExpr *Address = MCSymbolRefExpr::create(Context.createTempSymbol(), Context);
  unsigned Size = 0;
  for (const MachineBasicBlock &Block : MF)
    for (const MachineInstr &MI : Block.instrs())
      if (!MI.isMetaInstruction() && !MI.isBundle())
        Size += Encoder ? encodedSize(MI, *Encoder, Address) : TII.getInstSizeInBytes(MI);
  return Size;
}

} // namespace regalloc_ml
