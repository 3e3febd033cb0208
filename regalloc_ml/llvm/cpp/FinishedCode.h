// Check the functions that a policy had a say in, after every pass from the rewriter to the printer.
//
// Those passes take and read registers in ways that are safe only with greedy's habits. A function that fails gets
// LLVM's own allocation: at once if it is on trial, and else in a second compile. The first then writes no output.
#pragma once

#include "Conventions.h"
#include "Frame.h"
#include "Loading.h"
#include "Private.h"
#include "Restart.h"

#include "llvm/CodeGen/Passes.h"
#include "llvm/IR/LegacyPassManager.h"

namespace regalloc_ml {

// Only for showing what the check prevents.
inline cl::Option *const Unchecked = declareOption<bool>("regalloc-ml-unchecked");

inline constexpr StringRef PolicyMark = "regalloc-ml-has-policy";

class FinishedCode {
public:
  explicit FinishedCode(std::shared_ptr<Host> Link) : Link(std::move(Link)) {}

  void watch(const MachineFunction &MF) {
    // A follower leaves functions unfinished, and this one may have the address of such a one.
    if (!Unchecked->getNumOccurrences())
      Watched[&MF].reset();
  }

  // For a function that cannot even be finished.
  [[noreturn]] void abandon(const MachineFunction &MF, StringRef Cause) {
    // This ends the trial, and greedy's allocation wins.
    if (Link->isOnTrial())
      reportFatalUsageError(Cause);
    Failures.push_back({MF.getName().str(), Cause.str()});
    compileAgain(*Link, *MF.getFunction().getParent(), Failures);
  }

  void check(MachineFunction &MF, StringRef Pass, bool IsLast) {
    // RISC-V and x86 may run the rewriter twice.
    if (auto Found = Watched.find(&MF); Found != Watched.end() && MF.getProperties().hasNoVRegs()) {
      std::string Fault = findFault(MF, Found->second, Pass);
      if (Fault.empty() && IsLast && misleadsUnwinder(MF))
        Fault = "its unwind information is wrong at a call";
      if (IsLast || !Fault.empty())
        Watched.erase(Found);
      // Otherwise the module goes on, so that one more compile serves for all of its functions that fail.
      if (!Fault.empty() && (IsVerified || Link->isOnTrial() || (!Host::folder() && !whyNoRestart().empty())))
        abandon(MF, Fault);
      if (!Fault.empty())
        Failures.push_back({MF.getName().str(), Fault});
    }
    // The printer writes the object before any pass of ours hears that the module has ended.
    if (IsLast && (HasMetLastFunction |= isLastFunction(MF.getFunction())))
      requireNoFailures(*MF.getFunction().getParent());
  }

  void requireNoFailures(const Module &Whole) {
    if (!Failures.empty())
      compileAgain(*Link, Whole, Failures);
  }

  // LLVM's verifier would stop the compiler at code that has failed.
  bool IsVerified = false;
  unsigned Checks = 0;
  // Whether a function comes to the end of its trial before any other is allocated.
  bool AllowsTrials = false;

private:
  static bool isLastFunction(const Function &F) {
    return std::all_of(std::next(F.getIterator()), F.getParent()->end(),
                       [](const Function &Later) { return Later.isDeclarationForLinker(); });
  }

  std::string findFault(MachineFunction &MF, std::unique_ptr<Snapshot> &Latest, StringRef Pass) {
    if (Latest && Latest->describes(MF))
      return "";
    if (!Table)
      Effects.emplace(MF, Table.emplace(MF));
    std::unique_ptr<Snapshot> Before = std::exchange(Latest, std::make_unique<Snapshot>(MF, *Table, *Effects));
    std::string Fault = findUndeclaredFault(MF, *Latest);
    if (!Fault.empty() || !Before)
      return Fault.empty() ? findLostByUnwinding(MF, *Latest) : Fault;
    Comparison Changes(*Before, *Latest, Pass.ends_with("Redundant Copy Elimination"));
    Fault = Changes.findFault();
    if (Fault.empty() && Latest->HasFrame && !Before->HasFrame)
      Fault = findPrologueFault(MF).empty() ? findLostCalleeSaved(MF, *Latest, Changes) : findPrologueFault(MF).str();
    return Fault.empty() ? "" : ("after LLVM's pass `" + Pass + "`, " + Fault).str();
  }

  std::shared_ptr<Host> Link;
  std::optional<Units> Table;
  std::optional<Undeclared> Effects;
  // More than one only where a pass over the whole module, such as the outliner, comes between.
  DenseMap<const MachineFunction *, std::unique_ptr<Snapshot>> Watched;
  std::vector<Failure> Failures;
  bool HasMetLastFunction = false;
};

class CheckPass : public PluginPass<CheckPass> {
public:
  CheckPass(std::shared_ptr<FinishedCode> State, std::string Checked)
      : PluginPass("check"), State(State), Checked(std::move(Checked)), Number(++State->Checks) {}

  bool runOnMachineFunction(MachineFunction &MF) override {
    State->check(MF, Checked, Number == State->Checks);
    return false;
  }

private:
  std::shared_ptr<FinishedCode> State;
  std::string Checked;
  unsigned Number;
};

// `TargetPassConfig::insertPass` can follow only a pass that is known by name, and some of the last are not. So the
// configuration is made to add its passes through this, which lives as long as the pass manager.
class CheckInserter : public ImmutablePass, public PassManagerBase {
public:
  static inline char ID = 0;

  CheckInserter(PassManagerBase &Passes, std::shared_ptr<FinishedCode> State)
      : ImmutablePass(ID), Passes(Passes), State(std::move(State)) {}

  void add(Pass *Added) override {
    // The manager may delete it.
    std::string Name = Added->getPassName().str();
    IsAllocated |= Added->getPassID() == &VirtRegRewriterID;
    bool IsVerifier = Name == "Verify generated machine code";
    bool MayChangeCode = !Added->getAsImmutablePass() && !IsVerifier && !StringRef(Name).starts_with("regalloc-ml");
    State->IsVerified |= IsAllocated && IsVerifier;
    HasModulePass |= IsAllocated && MayChangeCode && Added->getPassKind() == PT_Module;
    State->AllowsTrials |= Name == "regalloc-ml trial" && !HasModulePass;
    Passes.add(Added);
    if (IsAllocated && MayChangeCode)
      Passes.add(new CheckPass(State, std::move(Name)));
  }

  // Should the last function never reach the last check, the output is still only a temporary file now.
  bool doFinalization(Module &Whole) override {
    State->requireNoFailures(Whole);
    return false;
  }

private:
  PassManagerBase &Passes;
  std::shared_ptr<FinishedCode> State;
  bool IsAllocated = false, HasModulePass = false;
};

inline std::shared_ptr<FinishedCode> addChecks(TargetPassConfig &Config, std::shared_ptr<Host> Link) {
  // A second policy would meet functions that the first has changed. Options are all that our libraries share.
  static const bool IsOnlyPolicy = !cl::getRegisteredOptions().count(PolicyMark) && declareOption<bool>(PolicyMark);
  if (!IsOnlyPolicy)
    refuse("the compiler has loaded two policies; give it one plugin, and none if it runs under `cc`");
  auto State = std::make_shared<FinishedCode>(std::move(Link));
  auto *Inserter = new CheckInserter(*managerOf(Config), State);
  std::exchange(managerOf(Config), Inserter)->add(Inserter);
  return State;
}

} // namespace regalloc_ml
