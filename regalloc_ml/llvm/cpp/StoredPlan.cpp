// A library that carries a plan, and applies its allocations with no other process.
//
// The plan is linked in as a table: a count, so many entries in the order of their keys, and then the values. Only the
// pages that a search touches are ever read. A library that `optimize` made also has a table of the heat by name.

#include "ApplyPass.h"
#include "Loading.h"

#include "llvm/IR/GlobalVariable.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MD5.h"

#include <cmath>

extern "C" const char regalloc_ml_plan[], regalloc_ml_heat[], regalloc_ml_tuning[];
extern "C" const size_t regalloc_ml_plan_size, regalloc_ml_heat_size, regalloc_ml_tuning_size;

namespace regalloc_ml {
namespace {

// The options in tuned.cfg.
cl::Option *const Tuning = declareOption<std::string>("regalloc-ml-tuning");
cl::Option *const MaxStale = declareOption<double>("regalloc-ml-max-stale");
cl::Option *const TunedWithoutLTO = declareOption<bool>("regalloc-ml-tuned-without-lto");

template <typename Value> Value valueOf(cl::Option *Option) { return static_cast<cl::opt<Value> *>(Option)->getValue(); }

struct Entry {
  char Key[16];
  // From the start of the table.
  support::ulittle64_t Start;
  support::ulittle32_t Size;

  StringRef key() const { return {Key, sizeof Key}; }
};

std::optional<StringRef> lookUp(StringRef Table, StringRef Key) {
  size_t Count = std::min<size_t>(support::endian::read64le(Table.data()), (Table.size() - 8) / sizeof(Entry));
  ArrayRef<Entry> Entries(reinterpret_cast<const Entry *>(Table.data() + 8), Count);
  const Entry *Found = partition_point(Entries, [&](const Entry &Each) { return Each.key() < Key; });
  if (Found == Entries.end() || Found->key() != Key)
    return std::nullopt;
  return Table.substr(Found->Start, Found->Size);
}

// In percent.
double heatOf(StringRef Name) {
  MD5::MD5Result Hash = MD5::hash(arrayRefFromStringRef(Name.split(".llvm.").first));
  auto Found = lookUp({regalloc_ml_heat, regalloc_ml_heat_size}, toStringRef(Hash));
  return Found ? bit_cast<double>(support::endian::read64le(Found->data())) : 0;
}

// No compile sees the whole program. So a stale function leaves a byte for each hundredth of a percent, which the
// linker adds up. An inline function's bytes count once, as its code does.
void markStale(Function &F, double Heat) {
  auto *Type = ArrayType::get(Type::getInt8Ty(F.getContext()), std::lround(100 * Heat));
  if (!Type->getNumElements())
    return;
  auto *Mark = new GlobalVariable(*F.getParent(), Type, true, GlobalValue::PrivateLinkage,
                                  ConstantAggregateZero::get(Type), "regalloc_ml.stale");
  Mark->setSection("regalloc_ml_stale");
  Mark->setAlignment(Align(1));
  Mark->setComdat(F.getComdat());
}

class StoredPlanPass : public ApplyPass {
public:
  explicit StoredPlanPass(TargetPassConfig &Config) : ApplyPass(std::make_shared<Host>(), Config) {}

  bool doFinalization(Module &Whole) override {
    std::string Share = regalloc_ml_tuning_size ? formatv(", with {0:f1}% of the heat", StaleHeat).str() : "";
    if (Missing)
      errs() << ("regalloc-ml: note: the plan does not match " + Twine(Missing) + " of the " + Twine(Functions) +
                 " functions of " + Whole.getSourceFileName() + Share + "; they get LLVM's own allocation\n")
                    .str();
    return ApplyPass::doFinalization(Whole);
  }

private:
  Answer findAnswer(const MachineFunction &MF, StringRef Digest) override {
    // An empty edit list stands for LLVM's own allocation.
    if (auto Edits = lookUp({regalloc_ml_plan, regalloc_ml_plan_size}, Digest))
      return {Digest.str(), Edits->str()};
    if (Host::folder())
      Link->reportUnserved(MF, "the plan does not match it");
    else
      ++Missing;
    StringRef Source = sys::path::filename(MF.getFunction().getParent()->getSourceFileName());
    double Heat = heatOf("/") || heatOf("/" + Source.str()) ? heatOf(MF.getName()) : 0;
    StaleHeat += Heat;
    if (MaxStale->getNumOccurrences()) {
      if (StaleHeat > valueOf<double>(MaxStale) + 1e-6)
        refuse(formatv("with {0}, {1:f1}% of the heat no longer matches the tuning, and "
                       "the limit is {2:f1}%; run optimize again",
                       MF.getName(), StaleHeat, valueOf<double>(MaxStale)));
      markStale(const_cast<Function &>(MF.getFunction()), Heat);
    }
    return {};
  }

  int Missing = 0;
  double StaleHeat = 0;
};

void requireOwnTuning() {
  if (Tuning->getNumOccurrences() && valueOf<std::string>(Tuning) != StringRef(regalloc_ml_tuning, regalloc_ml_tuning_size))
    refuse("plan.so is from another tuning than tuned.cfg; run `regalloc-ml optimize --restore`");
}

// Under LTO the compiler never reaches its back end, so only its optimizer can tell that the plan will go unused.
void refuseLTO(PassBuilder &Builder) {
  Builder.registerOptimizerLastEPCallback([](ModulePassManager &, OptimizationLevel, ThinOrFullLTOPhase Phase) {
    requireOwnTuning();
    if (TunedWithoutLTO->getNumOccurrences() && Phase != ThinOrFullLTOPhase::None)
      refuse("this tuning was made without -flto, and its plan would have no effect under "
             "it; leave out -flto, or run optimize again with it");
  });
}

[[maybe_unused]] const bool Extended = (ExtendOptimizer = refuseLTO);

RegisterTargetPassConfigCallback Registration([](TargetMachine &Machine, PassManagerBase &, TargetPassConfig *Config) {
  requireOwnTuning();
  if (Machine.getOptLevel() != CodeGenOptLevel::None && isModelled(Machine.getTargetTriple()))
    insertAfter(*Config, lastPassBeforeGreedy(Machine.getTargetTriple()), new StoredPlanPass(*Config));
});

} // namespace
} // namespace regalloc_ml
