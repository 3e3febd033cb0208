// The plugin's output: tagged records of length-prefixed columns, as docs/traces.md describes them.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Endian.h"

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

namespace regalloc_ml {
using namespace llvm;

using Column = std::vector<int32_t>;

enum class Tag : uint32_t { RegisterFile = 1, Function = 2, Score = 3, Source = 4, Refusal = 5 };

// A list of lists, stored as the lengths and then all the items.
struct Lists {
  Column Lengths, Items;

  void add(const Column &List) {
    Lengths.push_back(List.size());
    Items.insert(Items.end(), List.begin(), List.end());
  }
};

// Names, each kept once, stored as one text with a newline between them.
struct Names {
  StringMap<int> Numbers;
  std::string Text;

  int number(StringRef Name) {
    auto [Entry, IsNew] = Numbers.try_emplace(Name, Numbers.size());
    if (IsNew) {
      Text += Entry->second ? "\n" : "";
      for (char Letter : Name)
        Text += Letter == '\n' ? ' ' : Letter;
    }
    return Entry->second;
  }
};

inline void appendWide(Column &To, uint64_t Value) {
  To.push_back(static_cast<uint32_t>(Value));
  To.push_back(static_cast<uint32_t>(Value >> 32));
}

class Record {
public:
  explicit Record(Tag Kind) : Kind(Kind) {}

  Record &operator<<(StringRef Text) {
    word(Body, Text.size());
    Body.append(Text.begin(), Text.end());
    return *this;
  }

  Record &operator<<(const Column &Values) {
    word(Body, Values.size() * 4);
    for (int32_t Value : Values)
      word(Body, Value);
    return *this;
  }

  Record &operator<<(const Lists &Values) { return *this << Values.Lengths << Values.Items; }

  bool appendTo(const char *Path) const {
    std::string Bytes;
    word(Bytes, static_cast<uint32_t>(Kind));
    word(Bytes, Body.size());
    Bytes += Body;
    FILE *File = std::fopen(Path, "ab");
    if (!File)
      return false;
    bool Written = std::fwrite(Bytes.data(), 1, Bytes.size(), File) == Bytes.size();
    return std::fclose(File) == 0 && Written;
  }

private:
  static void word(std::string &To, uint32_t Value) {
    char Bytes[4];
    support::endian::write32le(Bytes, Value);
    To.append(Bytes, 4);
  }

  Tag Kind;
  std::string Body;
};

} // namespace regalloc_ml
