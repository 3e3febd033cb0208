// The -mllvm options that change what greedy does. A trace records those that were given.
#pragma once

#include "Record.h"

#include "llvm/Support/CommandLine.h"

#include <algorithm>
#include <optional>

namespace regalloc_ml {

// LLVM keeps these types private. An option's layout depends only on their size.
enum class SpillMode { Partition, Size, Speed };
enum class AdvisorMode { Default, Release, Development, Dummy };

template <typename Value> std::optional<Value> givenOption(StringRef Name) {
  cl::Option *Found = cl::getRegisteredOptions().lookup(Name);
  if (!Found || !Found->getNumOccurrences())
    return std::nullopt;
  return static_cast<cl::opt<Value> *>(Found)->getValue();
}

inline int saturated(uint64_t Value) { return std::min<uint64_t>(Value, INT32_MAX); }

// Appends nothing where no option was given.
inline void describeOptions(Record &Out) {
  Names Given;
  Column Values;
  auto Add = [&](StringRef Name, auto Value) {
    if (Value) {
      Given.number(Name);
      Values.push_back(saturated(static_cast<uint64_t>(*Value)));
    }
  };
  for (StringRef Name : {"huge-size-for-split", "lcr-max-depth", "lcr-max-interf", "mlregalloc-max-eviction-count",
                         "regalloc-eviction-max-interference-cutoff", "split-threshold-for-reg-with-hint"})
    Add(Name, givenOption<unsigned>(Name));
  for (StringRef Name : {"enable-split-loopiv-heuristic", "exhaustive-register-search", "restrict-statepoint-remat"})
    Add(Name, givenOption<bool>(Name));
  Add("grow-region-complexity-budget", givenOption<unsigned long>("grow-region-complexity-budget"));
  Add("split-spill-mode", givenOption<SpillMode>("split-spill-mode"));
  if (!Values.empty())
    Out << Given.Text << Values;
}

// Why the twin cannot follow the options, or an empty text.
inline StringRef refusedOption() {
  if (givenOption<cl::boolOrDefault>("optimize-regalloc") == cl::BOU_FALSE)
    return "with -optimize-regalloc=false LLVM does not run the greedy allocator";
  if (givenOption<AdvisorMode>("regalloc-enable-priority-advisor") == AdvisorMode::Dummy)
    return "the twin does not follow -regalloc-enable-priority-advisor=dummy";
  if (givenOption<unsigned>("split-threshold-for-reg-with-hint") > 100u)
    return "-split-threshold-for-reg-with-hint is a percentage, and must be at most 100";
  if (givenOption<unsigned>("regalloc-eviction-max-interference-cutoff") == 0u)
    return "the twin does not follow -regalloc-eviction-max-interference-cutoff=0, which forbids all eviction";
  return "";
}

} // namespace regalloc_ml
