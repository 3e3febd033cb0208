// The pass that describes each function as greedy receives it.
//
// Asking the target about folds changes the function, and a rollback undoes that. Where the asking could crash, or where
// the target keeps state that is out of the rollback's reach, a forked child does it, which takes several times as long.
#pragma once

#include "Child.h"
#include "Function.h"
#include "Loading.h"
#include "Refusal.h"
#include "RegisterFile.h"
#include "Rollback.h"

namespace regalloc_ml {

inline bool usesClass(const MachineFunction &MF, function_ref<bool(StringRef)> Matches) {
  const MachineRegisterInfo &MRI = MF.getRegInfo();
  for (unsigned Index = 0; Index < MRI.getNumVirtRegs(); ++Index) {
    Register Reg = Register::index2VirtReg(Index);
    if (!MRI.reg_nodbg_empty(Reg) && Matches(MRI.getTargetRegisterInfo()->getRegClassName(MRI.getRegClass(Reg))))
      return true;
  }
  return false;
}

// x86 allocates AMX tiles, and RISC-V its vectors, in a greedy run of their own before the main one.
inline bool needsEarlierRun(const MachineFunction &MF) {
  const Triple &Target = MF.getTarget().getTargetTriple();
  return usesClass(MF, [&](StringRef Name) {
    return Target.isX86() ? Name.starts_with("TILE") : Target.isRISCV() && Name.starts_with("V");
  });
}

// LLVM cannot compute the range of a reserved register that has an allocatable part, as under RISC-V's -ffixed-x9.
inline bool readsPartlyReservedRegister(const MachineFunction &MF) {
  const MachineRegisterInfo &MRI = MF.getRegInfo();
  return any_of(MRI.getReservedRegs().set_bits(), [&](unsigned Reg) {
    if (!MRI.use_nodbg_empty(Reg))
      for (MCRegAliasIterator Alias(Reg, MRI.getTargetRegisterInfo(), false); Alias.isValid(); ++Alias)
        if (MRI.isAllocatable(*Alias))
          return true;
    return false;
  });
}

inline bool hasScalableVectors(const MachineFunction &MF) {
  return MF.getTarget().getTargetTriple().isAArch64() &&
         usesClass(MF, [](StringRef Name) { return Name.starts_with("Z") || Name.starts_with("P"); });
}

// What the two instances of the capture pass share.
struct ModuleState {
  // Without one, each function's records wait in `Description`, and start with its own register file.
  std::shared_ptr<Host> Link;
  std::string Description;
  // By key, each one's number and record.
  std::map<std::vector<uintptr_t>, std::pair<int, std::string>> RegisterFiles;
  bool HasEarlierRun = false;
  // llc was given machine code, which unlike the compiler's own may break the rules.
  bool IsMachineInput = false;
  bool AlwaysForks = false;
  // In a child that only follows the compiler.
  bool IsUnwanted = false;
  VariablesByRegister Variables;
};

enum class Place { AfterScheduler, AfterEarlierRun, Only };

class CapturePass : public PluginPass<CapturePass, LiveIntervalsWrapperPass, MachineBlockFrequencyInfoWrapperPass,
                                      MachineLoopInfoWrapperPass, MachineDominatorTreeWrapperPass> {
public:
  CapturePass(Place Where, std::shared_ptr<ModuleState> State) : PluginPass("capture"), Where(Where), State(State) {}

  bool runOnMachineFunction(MachineFunction &MF) override {
    if (State->IsUnwanted)
      return false;
    if (Where == Place::AfterScheduler)
      State->HasEarlierRun = needsEarlierRun(MF);
    if (Where != Place::AfterEarlierRun) {
      State->Description.clear();
      State->Variables = State->Link ? VariableFinder(MF).find() : VariablesByRegister();
    }
    if (isLastBeforeMainRun(MF) && State->Link)
      State->Link->tell(*MF.getFunction().getParent(), capture(MF));
    else if (isLastBeforeMainRun(MF))
      State->Description = capture(MF);
    return false;
  }

private:
  bool isLastBeforeMainRun(const MachineFunction &MF) const {
    bool ComesLater = State->HasEarlierRun || MF.getTarget().getTargetTriple().isRISCV();
    return Where == Place::Only || (Where == Place::AfterEarlierRun) == ComesLater;
  }

  std::string capture(MachineFunction &MF) {
    if (hasBundles(MF))
      return describeRefusal(MF, "it has instruction bundles before register allocation").bytes();
    std::vector<uintptr_t> Key = registerFileKey(MF);
    auto Known = State->RegisterFiles.find(Key);
    bool IsNew = Known == State->RegisterFiles.end();
    int Number = !State->Link ? 0 : IsNew ? State->RegisterFiles.size() : Known->second.first;
    auto Describe = [&] { return describe(MF, Number, IsNew); };
    bool Forks = State->AlwaysForks || State->IsMachineInput || State->HasEarlierRun || hasScalableVectors(MF) ||
                 readsPartlyReservedRegister(MF);
    Expected<std::string> Records = Forks ? runInChild(Describe) : Describe();
    if (!Records)
      return describeRefusal(MF, toString(Records.takeError())).bytes();
    if (IsNew)
      State->RegisterFiles[Key] = {Number, Records->substr(0, 8 + support::endian::read32le(Records->data() + 4))};
    return IsNew || State->Link ? std::move(*Records) : Known->second.second + *Records;
  }

  std::string describe(MachineFunction &MF, int RegisterFile, bool IsNewRegisterFile) {
    if (std::string Cause = State->IsMachineInput ? findMalformation(MF) : ""; !Cause.empty())
      reportFatalUsageError(Twine(Cause));
    auto *Map = MF.getTarget().getTargetTriple().isX86() ? getAnalysisIfAvailable<VirtRegMapWrapperLegacy>() : nullptr;
    Analyses Known{getAnalysis<LiveIntervalsWrapperPass>().getLIS(),
                   getAnalysis<MachineBlockFrequencyInfoWrapperPass>().getMBFI(),
                   getAnalysis<MachineLoopInfoWrapperPass>().getLI(),
                   getAnalysis<MachineDominatorTreeWrapperPass>().getDomTree(), Map ? &Map->getVRM() : nullptr};
    Record Digest(Tag::Digest);
    Digest << Digester(MF).digest(*Known.Intervals.getSlotIndexes(), Known.Frequencies);
    // Greedy does this first, and it can reserve more than instruction selection did.
    MF.getRegInfo().freezeReservedRegs();
    Rollback Undo(MF, Known.Intervals);
    RegisterClassInfo Classes;
    Classes.runOnMachineFunction(MF);
    std::string Records = IsNewRegisterFile ? describeRegisterFile(MF, Classes).bytes() : "";
    FunctionDescriber Describer(MF, Known, Classes);
    Records += Describer.describe(RegisterFile, State->HasEarlierRun).bytes() + Digest.bytes();
    if (State->Link && MF.getFunction().getSubprogram())
      Records += Describer.describeSource(State->Variables).bytes();
    return Records;
  }

  Place Where;
  std::shared_ptr<ModuleState> State;
};

} // namespace regalloc_ml
