// A library that carries a plan, and applies its allocations with no other process.
//
// The plan is linked in as a count, so many entries in the order of their digests, and then the edit lists. Only the
// pages that a search touches are ever read.

#include "ApplyPass.h"
#include "Loading.h"

extern "C" const char regalloc_ml_plan[];
extern "C" const size_t regalloc_ml_plan_size;

namespace regalloc_ml {
namespace {

struct Entry {
  char Digest[16];
  // From the start of the plan. An empty list stands for LLVM's own allocation.
  support::ulittle64_t Start;
  support::ulittle32_t Size;

  StringRef digest() const { return {Digest, sizeof Digest}; }
};

class StoredPlanPass : public ApplyPass {
public:
  explicit StoredPlanPass(TargetPassConfig &Config) : ApplyPass(std::make_shared<Host>(), Config) {}

  bool doFinalization(Module &Whole) override {
    if (Host::folder() && Functions)
      Link->tell(Whole, (Record(Tag::Tally) << "" << Column{Functions}).bytes());
    if (Missing)
      errs() << ("regalloc-ml: note: the plan does not match " + Twine(Missing) + " of the " + Twine(Functions) +
                 " functions of " + Whole.getSourceFileName() + "; they get LLVM's own allocation\n")
                    .str();
    return false;
  }

private:
  Answer findAnswer(const MachineFunction &MF, StringRef Digest) override {
    ++Functions;
    StringRef Plan(regalloc_ml_plan, regalloc_ml_plan_size);
    size_t Count = std::min<size_t>(support::endian::read64le(Plan.data()), (Plan.size() - 8) / sizeof(Entry));
    ArrayRef<Entry> Entries(reinterpret_cast<const Entry *>(Plan.data() + 8), Count);
    const Entry *Found = partition_point(Entries, [&](const Entry &Each) { return Each.digest() < Digest; });
    if (Found != Entries.end() && Found->digest() == Digest)
      return {Digest.str(), Plan.substr(Found->Start, Found->Size).str()};
    if (Host::folder())
      Link->reportUnserved(MF, "the plan does not match it");
    else
      ++Missing;
    return {};
  }

  int Functions = 0, Missing = 0;
};

RegisterTargetPassConfigCallback Registration([](TargetMachine &Machine, PassManagerBase &, TargetPassConfig *Config) {
  if (Machine.getOptLevel() != CodeGenOptLevel::None && isModelled(Machine.getTargetTriple()))
    insertAfter(*Config, lastPassBeforeGreedy(Machine.getTargetTriple()), new StoredPlanPass(*Config));
});

} // namespace
} // namespace regalloc_ml
