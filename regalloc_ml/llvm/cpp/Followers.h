// Two forked children that finish functions for a trial: the first with greedy, and the second with the candidate.
//
// Forking a large compiler takes far longer than selecting a small function's instructions again. So the children stay,
// and follow the compiler from one trial to the next. They pass over all other functions, and print none.
#pragma once

#include "Child.h"
#include "Restart.h"

#include "llvm/IR/LLVMRemarkStreamer.h"
#include "llvm/Support/Process.h"

#include <list>

namespace regalloc_ml {

// What a fork copies the page tables of. Without /proc it is unknown, and taken to be little.
inline size_t privateMegabytes() {
  size_t Resident = 0, Shared = 0;
  std::sscanf(contentOfFile("/proc/self/statm").c_str(), "%*u %zu %zu", &Resident, &Shared);
  return (Resident - Shared) * sys::Process::getPageSizeEstimate() >> 20;
}

class Followers {
public:
  bool isInside() const { return !Children.empty() && Children.back().isInside(); }
  bool isCandidate() const { return Children.size() == 2; }

  // Brings both to this function, where they get `Order`. New ones are there already, and return from this call too.
  void lead(const MachineFunction &MF, StringRef Digest, StringRef Order) {
    auto IsStuck = [](const Child &Each) { return Each.isStuck(); };
    if (catchUp(MF, Digest, Order) && none_of(Children, IsStuck))
      return;
    do {
      Children.clear();
      Megabytes = privateMegabytes();
      if (!Children.emplace_back().isInside())
        Children.emplace_back();
    } while (!isInside() && any_of(Children, IsStuck));
    if (!isInside())
      return;
    // The parent will give the same warnings and remarks.
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    MF.getFunction().getContext().setLLVMRemarkStreamer(nullptr);
  }

  // What greedy's child and the candidate's have reported.
  Expected<std::array<std::string, 2>> hear() {
    Expected<std::string> Greedys = Children.front().hear(), Candidates = Children.back().hear();
    if (Greedys && Candidates)
      return std::array{*Greedys, *Candidates};
    Children.clear();
    return joinErrors(Greedys.takeError(), Candidates.takeError());
  }

  // The rest is for a child. Here it has finished a function, and waits until there is another.
  void report(Function &F, StringRef Bytes) {
    Children.back().tell(Bytes);
    std::string Message = Children.back().await();
    std::memcpy(&Wanted, Message.data(), sizeof Wanted);
    Order = Message.substr(sizeof Wanted);
    hide(F);
  }

  // Before instruction selection.
  void meet(Function &F) {
    if (Function *Last = std::exchange(Hidden, nullptr))
      Last->setLinkage(Linkage), Last->setComdat(Group);
    if (&F != Wanted)
      hide(F);
  }

  // Before greedy. Returns the order.
  StringRef arrive(StringRef Digest) {
    Children.back().tell(Digest);
    return Order;
  }

private:
  bool catchUp(const MachineFunction &MF, StringRef Digest, StringRef Order) {
    // A fork takes about as long as selecting so many instructions.
    if (Children.empty() || MF.getInstructionCount() > 150 + 3 * Megabytes)
      return false;
    const Function *Own = &MF.getFunction();
    for (const Child &Each : Children)
      Each.order((StringRef(reinterpret_cast<const char *>(&Own), sizeof Own) + Order).str());
    // Under -enable-ipra, a function depends on how those before it were allocated.
    return all_of(Children, [&](const Child &Each) { return Each.hasTold(Digest); });
  }

  // No machine pass runs on a function whose code is said to be elsewhere.
  void hide(Function &F) {
    Hidden = &F, Linkage = F.getLinkage(), Group = F.getComdat();
    F.setLinkage(GlobalValue::AvailableExternallyLinkage), F.setComdat(nullptr);
  }

  std::list<Child> Children;
  size_t Megabytes = 0;
  const Function *Wanted = nullptr;
  std::string Order;
  Function *Hidden = nullptr;
  GlobalValue::LinkageTypes Linkage;
  Comdat *Group = nullptr;
};

} // namespace regalloc_ml
