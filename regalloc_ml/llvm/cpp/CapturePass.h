// The pass that describes each function as greedy receives it.
//
// Asking the target about folds changes the function, so it works in a forked child, and the compiler's own output
// stays what it would be without the plugin. Forking takes longer than all the rest, so where nobody wants that output,
// it works in place if greedy cannot notice.
#pragma once

#include "Child.h"
#include "Function.h"
#include "Loading.h"
#include "Refusal.h"
#include "RegisterFile.h"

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

// Probing leaves unused registers and slots. Only a slot that realigns the stack, or a scalable one, makes the target
// reserve other registers.
inline bool probingChangesGreedy(const MachineFunction &MF) {
  const MachineRegisterInfo &MRI = MF.getRegInfo();
  const TargetRegisterInfo &TRI = *MRI.getTargetRegisterInfo();
  for (unsigned Index = 0; Index < MRI.getNumVirtRegs(); ++Index)
    if (Register Reg = Register::index2VirtReg(Index); !MRI.reg_nodbg_empty(Reg))
      if (TRI.getSpillAlign(*MRI.getRegClass(Reg)) > MF.getSubtarget().getFrameLowering()->getStackAlign())
        return true;
  return MF.getTarget().getTargetTriple().isAArch64() &&
         usesClass(MF, [](StringRef Name) { return Name.starts_with("Z") || Name.starts_with("P"); });
}

// What the two instances of the capture pass share.
struct ModuleState {
  std::shared_ptr<Host> Link;
  std::map<std::vector<uintptr_t>, int> RegisterFiles;
  bool HasEarlierRun = false;
  // llc was given machine code, which unlike the compiler's own may break the rules.
  bool IsMachineInput = false;
  // Only the records are wanted, and the host tries again without this if the compiler fails.
  bool IsDisposable = false;
  VariablesByRegister Variables;
};

enum class Place { AfterScheduler, AfterEarlierRun, Only };

class CapturePass : public PluginPass<CapturePass, LiveIntervalsWrapperPass, MachineBlockFrequencyInfoWrapperPass,
                                      MachineLoopInfoWrapperPass, MachineDominatorTreeWrapperPass> {
public:
  CapturePass(Place Where, std::shared_ptr<ModuleState> State) : PluginPass("capture"), Where(Where), State(State) {}

  bool runOnMachineFunction(MachineFunction &MF) override {
    if (Where == Place::AfterScheduler)
      State->HasEarlierRun = needsEarlierRun(MF);
    if (Where != Place::AfterEarlierRun)
      State->Variables = VariableFinder(MF).find();
    if (isLastBeforeMainRun(MF))
      capture(MF);
    return false;
  }

private:
  bool isLastBeforeMainRun(const MachineFunction &MF) const {
    bool ComesLater = State->HasEarlierRun || MF.getTarget().getTargetTriple().isRISCV();
    return Where == Place::Only || (Where == Place::AfterEarlierRun) == ComesLater;
  }

  void capture(MachineFunction &MF) {
    const Module &Whole = *MF.getFunction().getParent();
    auto Refuse = [&](StringRef Cause) { return describeRefusal(MF, Cause).bytes(); };
    if (hasBundles(MF))
      return State->Link->tell(Whole, Refuse("it has instruction bundles before register allocation"));
    std::vector<uintptr_t> Key = registerFileKey(MF);
    auto Known = State->RegisterFiles.find(Key);
    bool IsNew = Known == State->RegisterFiles.end();
    int Number = IsNew ? State->RegisterFiles.size() : Known->second;
    auto Describe = [&] { return describe(MF, Number, IsNew); };
    bool InPlace = State->IsDisposable && !State->IsMachineInput && !State->HasEarlierRun && !probingChangesGreedy(MF);
    Expected<std::string> Records = InPlace ? Describe() : runInChild(Describe);
    if (Records && IsNew)
      State->RegisterFiles[Key] = Number;
    State->Link->tell(Whole, Records ? *Records : Refuse(toString(Records.takeError())));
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
    RegisterClassInfo Classes;
    Classes.runOnMachineFunction(MF);
    std::string Records = IsNewRegisterFile ? describeRegisterFile(MF, Classes).bytes() : "";
    FunctionDescriber Describer(MF, Known, Classes);
    Records += Describer.describe(RegisterFile, State->HasEarlierRun).bytes() + Digest.bytes();
    if (MF.getFunction().getSubprogram())
      Records += Describer.describeSource(State->Variables).bytes();
    return Records;
  }

  Place Where;
  std::shared_ptr<ModuleState> State;
};

} // namespace regalloc_ml
