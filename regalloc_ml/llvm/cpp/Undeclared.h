// What some instructions do once LLVM has expanded, printed or linked them, although no operand says so.
//
// Each row was found by reading the targets' late passes and printers. docs/finished-code.md lists them for users.
#pragma once

#include "Units.h"

#include "llvm/CodeGen/MachineFrameInfo.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/Support/Regex.h"

namespace regalloc_ml {

// An instruction, with its registers known by their names, since the targets' own headers are not installed.
struct NamedInstruction {
  const MachineInstr &MI;
  const MachineFunction &MF = *MI.getMF();
  const TargetRegisterInfo &TRI = *MF.getSubtarget().getRegisterInfo();

  Register operator[](unsigned Operand) const {
    return Operand < MI.getNumOperands() && MI.getOperand(Operand).isReg() ? MI.getOperand(Operand).getReg()
                                                                           : Register();
  }

  StringRef name(unsigned Operand) const { return (*this)[Operand].isPhysical() ? TRI.getName((*this)[Operand]) : ""; }
  bool isOneOf(unsigned Operand, std::initializer_list<StringRef> Names) const {
    return is_contained(Names, name(Operand));
  }
  bool hasFeature(StringRef Name) const {
    return any_of(MF.getSubtarget().getEnabledProcessorFeatures(), [&](auto &Feature) { return Name == Feature.Key; });
  }

  bool reads(StringRef Name) const {
    return any_of(MI.all_uses(), [&](auto &MO) { return !MO.isUndef() && name(MO.getOperandNo()) == Name; });
  }

  const uint32_t *mask() const {
    auto Found = find_if(MI.operands(), [](const MachineOperand &MO) { return MO.isRegMask(); });
    return Found == MI.operands_end() ? nullptr : Found->getRegMask();
  }

  bool hasOtherConvention() const { return mask() && mask() != TRI.getCallPreservedMask(MF, CallingConv::C); }

  // The dynamic linker's resolver keeps little more than the C convention does, whatever the callee's is.
  bool mayBeBoundLazily() const {
    if (!hasOtherConvention() || !MF.getTarget().getTargetTriple().isOSBinFormatELF())
      return false;
    for (const MachineOperand &MO : MI.operands())
      if (MO.isSymbol() || MO.isGlobal())
        return MO.isSymbol() || !(MO.getGlobal()->isImplicitDSOLocal() ||
                                  (MO.getGlobal()->isDSOLocal() && !MO.getGlobal()->isDeclarationForLinker()));
    // Elsewhere a function's address is never that of its stub.
    return !MF.getTarget().isPositionIndependent();
  }

  bool anyRegister(std::initializer_list<StringRef> Names, function_ref<bool(MCRegister)> Matches) const {
    return any_of(seq(1u, TRI.getNumRegs()),
                  [&](unsigned Reg) { return is_contained(Names, StringRef(TRI.getName(Reg))) && Matches(Reg); });
  }

  bool keepsAny(std::initializer_list<StringRef> Names) const {
    return hasOtherConvention() &&
           anyRegister(Names, [&](MCRegister Reg) { return !MachineOperand::clobbersPhysReg(mask(), Reg); });
  }

  // The linker binds the callees of AArch64's vector conventions at once, and those keep no more integer registers.
  bool keepsTemporaries() const { return keepsAny({"X9", "X10", "X11", "X12", "X13", "X14", "X15"}); }

  bool savesBesideGlobalRegister() const {
    return MI.getFlag(MachineInstr::FrameSetup) &&
           anyRegister({"X8", "X9", "X18", "X19", "X20", "X21", "X22", "X23", "X24", "X25", "X26", "X27"},
                       [&](MCRegister Reg) { return MF.getSubtarget().isRegisterReservedByUser(Reg); });
  }

  SmallVector<Register, 4> vectorsOf(unsigned Operand) const {
    SmallVector<Register, 4> Parts;
    for (unsigned Index = 1; Index < TRI.getNumSubRegIndices(); ++Index)
      if (StringRef Name = TRI.getSubRegIndexName(Index); Name.size() == 5 && Name.starts_with("zsub"))
        if (MCRegister Part = TRI.getSubReg((*this)[Operand], Index))
          Parts.push_back(Part);
    return Parts;
  }

  // These become one move for each vector, in an order that is right only for tuples of consecutive registers.
  bool overwritesOwnSource() const {
    if (!name(0).starts_with("Z") || !name(0).contains('_'))
      return false;
    SmallVector<Register, 4> Targets = vectorsOf(0), Sources = MI.isCopy() ? vectorsOf(1) : SmallVector<Register, 4>();
    for (unsigned Operand = 1; !MI.isCopy() && Operand <= Targets.size(); ++Operand)
      Sources.push_back((*this)[Operand]);
    auto IsConsecutive = [&](ArrayRef<Register> Parts) {
      return Parts.size() < 2 || (TRI.getEncodingValue(Parts[1]) - TRI.getEncodingValue(Parts[0]) + 32) % 32 == 1;
    };
    if (MI.isCopy() && IsConsecutive(Targets) && IsConsecutive(Sources))
      return false;
    for (auto [First, Target] : enumerate(Targets))
      for (auto [Second, Source] : enumerate(Sources))
        if (Target == Source && Sources[First] != Target && (First < Second || MI.isCopy()))
          return true;
    return false;
  }

  bool hasScalableSlots() const {
    const MachineFrameInfo &Frame = MF.getFrameInfo();
    return any_of(seq(Frame.getObjectIndexEnd()),
                  [&](int Slot) { return Frame.getStackID(Slot) == TargetStackID::ScalableVector; });
  }

  bool pushesOverSpillSlots() const {
    const MachineFrameInfo &Frame = MF.getFrameInfo();
    return !MI.getFlag(MachineInstr::FrameSetup) && !Frame.adjustsStack() &&
           !MF.getFunction().hasFnAttribute(Attribute::NoRedZone) &&
           any_of(seq(Frame.getObjectIndexEnd()), [&](int Slot) { return Frame.isSpillSlotObjectIndex(Slot); });
  }
};

class Undeclared {
public:
  Undeclared(const MachineFunction &MF, const Units &Table)
      : Table(Table), Target(MF.getTarget().getTargetTriple().getArch()),
        Applicable(MF.getSubtarget().getInstrInfo()->getNumOpcodes()) {}

  // Calls Overwrite with each unit that the instruction overwrites without saying so. False if it is wrong as it
  // stands.
  template <typename Visitor> bool visit(const MachineInstr &MI, Visitor Overwrite) {
    uint32_t &Numbers = Applicable[MI.getOpcode()];
    if (!Numbers)
      Numbers = findRows(MI);
    for (uint32_t Left = Numbers & ~IsLookedUp; Left; Left &= Left - 1) {
      unsigned Number = countr_zero(Left);
      if (Rows[Number].Holds && !Rows[Number].Holds({MI}))
        continue;
      if (!Rows[Number].Registers)
        return false;
      for (int Unit : unitsOf(Number, *MI.getMF()))
        Overwrite(Unit);
    }
    return true;
  }

private:
  using Named = const NamedInstruction &;

  struct Row {
    Triple::ArchType Target;
    // How the opcode's name begins, or null for any call.
    const char *Opcode;
    // A pattern for the names of the registers that it overwrites, or null if it is wrong.
    const char *Registers;
    // Null if it always does.
    bool (*Holds)(Named);
    bool OnlyUpper;
  };

  static constexpr Triple::ArchType X86 = Triple::x86_64, AArch64 = Triple::aarch64, RISCV = Triple::riscv64;
  static constexpr auto UnderIPRA = +[](Named I) -> bool { return I.MF.getTarget().Options.EnableIPRA && I.mask(); };

  static constexpr Row Rows[] = {
      // A callee that promises to keep these may still end in vzeroupper, or check an indirect call in r10.
      {X86, nullptr, "R1[01]", [](Named I) { return I.hasOtherConvention(); }},
      {X86, nullptr, "YMM([0-9]|1[0-5])", [](Named I) { return I.hasOtherConvention(); }, /*OnlyUpper=*/true},
      // One that promises to keep all registers still returns the address of a result in memory.
      {X86, nullptr, "RAX", [](Named I) { return I.keepsAny({"R11"}); }},
      // Calls by way of the procedure linkage table.
      {AArch64, nullptr, "X(9|1[0-7])|Q(1[6-9]|[23].)",
       [](Named I) { return I.mayBeBoundLazily() && I.keepsTemporaries(); }},
      {RISCV, nullptr, "X([5-7]|2[89]|3.)", [](Named I) { return I.mayBeBoundLazily(); }},
      // The masks that -enable-ipra collects leave out what veneers and tail calls take.
      {AArch64, nullptr, "X1[67]", UnderIPRA},
      {RISCV, nullptr, "X[5-7]", UnderIPRA},
      // A branch into another section may get a veneer.
      {AArch64, "B", "X17",
       [](Named I) {
         return I.MI.isUnconditionalBranch() && !I.MI.getOperand(0).getMBB()->sameSection(I.MI.getParent());
       }},
      // The first access to a thread's variable may call malloc.
      {X86, "TLS_addr", "ZMM(1[6-9]|[23].)|K[0-7]|R(1[6-9]|[23][0-9])"},
      {X86, "TLS_base_addr", "ZMM(1[6-9]|[23].)|K[0-7]|R(1[6-9]|[23][0-9])"},
      {X86, "TLS_desc", "ZMM[0-9]+|K[0-7]"},
      {AArch64, "TLSDESC", "[ZP][0-9]+", [](Named I) { return I.hasFeature("sve"); }},
      {RISCV, "PseudoTLSDESCCall", "V[0-9]+"},
      // Routines that probe the stack, or save the callee-saved registers under -msave-restore.
      {X86, nullptr, "R1[01]", [](Named I) { return !I.mask() && I.MF.getFunction().hasFnAttribute("probe-stack"); }},
      {RISCV, "PseudoCALLReg", "X6", [](Named I) { return I.MI.getFlag(MachineInstr::FrameSetup); }},
      // The slots of vectors are then placed as if that routine took no room.
      {RISCV, "PseudoCALLReg", nullptr,
       [](Named I) { return I.MI.getFlag(MachineInstr::FrameSetup) && I.hasScalableSlots(); }},
      // These save and restore a whole range of registers, and so undo what callees write to a variable in one.
      {RISCV, "PseudoCALLReg", nullptr, [](Named I) { return I.savesBesideGlobalRegister(); }},
      {RISCV, "CM_PUSH", nullptr, [](Named I) { return I.savesBesideGlobalRegister(); }},
      // Once patched, XRay's sled before a tail call keeps only the arguments.
      {AArch64, "PATCHABLE_TAIL_CALL", "X(9|1[0-8])"},
      {RISCV, "PATCHABLE_TAIL_CALL", "X([57]|2[89]|3.)"},
      // The jump takes this register, which the outliner's callee may still need.
      {RISCV, "PseudoTAIL", nullptr,
       [](Named I) { return !I[0] && I.reads(I.hasFeature("experimental-zicfilp") ? "X7" : "X6"); }},
      // The routine reads the pointer again after it has used these.
      {RISCV, "HWASAN_CHECK", nullptr, [](Named I) { return I.isOneOf(0, {"X6", "X7", "X28"}); }},
      // Around inline assembly that takes the frame pointer, LLVM pushes into the red zone.
      {X86, "PUSH64r", nullptr, [](Named I) { return I.pushesOverSpillSlots(); }},
      // Splitting such an LEA in two loses its symbol.
      {X86, "LEA64", nullptr,
       [](Named I) {
         return I[3] && !I.MI.getOperand(4).isImm() && !I.MI.getOperand(4).isGlobal() &&
                I.isOneOf(1, {"RBP", "EBP", "R13", "R13D"});
       }},
      // Expansions that write a register before they have read it.
      {AArch64, "FORM_TRANSPOSED_REG_TUPLE", nullptr, [](Named I) { return I.overwritesOwnSource(); }},
      {AArch64, "COPY", nullptr, [](Named I) { return I.overwritesOwnSource(); }},
      {AArch64, "AUTPAC", nullptr,
       [](Named I) { return I.MI.getOperand(1).getImm() && I[2] == I[5] && I.name(2) != "XZR"; }},
      {AArch64, "BIC_ZPZZ", nullptr, [](Named I) { return I[0] == I[3] && I[0] != I[2]; }},
      {AArch64, "MOPSMemorySetTaggingPseudo", nullptr, [](Named I) { return I[4] == I[0] || I[4] == I[1]; }},
  };

  static_assert(std::size(Rows) < 32);
  static constexpr uint32_t IsLookedUp = 1u << std::size(Rows);

  uint32_t findRows(const MachineInstr &MI) const {
    StringRef Name = MI.getMF()->getSubtarget().getInstrInfo()->getName(MI.getOpcode());
    bool IsCall = MI.getDesc().isCall() && !MI.getDesc().isReturn();
    uint32_t Numbers = IsLookedUp;
    for (auto [Number, Each] : enumerate(Rows))
      Numbers |= uint32_t(Each.Target == Target && (Each.Opcode ? Name.starts_with(Each.Opcode) : IsCall)) << Number;
    return Numbers;
  }

  ArrayRef<int> unitsOf(unsigned Number, const MachineFunction &MF) {
    if (Overwritten[Number].empty()) {
      const TargetRegisterInfo &TRI = *MF.getSubtarget().getRegisterInfo();
      Regex Pattern((Twine("^(") + Rows[Number].Registers + ")$").str());
      for (unsigned Reg = 1; Reg < TRI.getNumRegs(); ++Reg)
        if (Pattern.match(TRI.getName(Reg)))
          append_range(Overwritten[Number], Table.of(Reg).drop_front(Rows[Number].OnlyUpper));
    }
    return Overwritten[Number];
  }

  const Units &Table;
  const Triple::ArchType Target;
  // For each opcode, a bit for each row that is about it.
  std::vector<uint32_t> Applicable;
  std::vector<int> Overwritten[std::size(Rows)];
};

} // namespace regalloc_ml
