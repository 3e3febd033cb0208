// The plugin's output: tagged records of length-prefixed columns, as docs/traces.md describes them.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Endian.h"

#include <cstdint>
#include <string>
#include <vector>

namespace regalloc_ml {
using namespace llvm;

using Column = std::vector<int32_t>;

enum class Tag : uint32_t {
  RegisterFile = 1,
  Function = 2,
  Score = 3,
  Source = 4,
  Refusal = 5,
  Digest = 6,
  Work = 7,
  // These pass only between the plugin and its host.
  Module = 8,
  Request = 9,
  Unserved = 10,
  Lost = 11,
  Tally = 12,
  Fault = 13,
};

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
    size_t Start = Body.size();
    Body.resize(Start + Values.size() * 4);
    for (size_t Number = 0; Number < Values.size(); ++Number)
      support::endian::write32le(&Body[Start + 4 * Number], Values[Number]);
    return *this;
  }

  Record &operator<<(const Lists &Values) { return *this << Values.Lengths << Values.Items; }

  std::string bytes() const {
    std::string Bytes;
    word(Bytes, static_cast<uint32_t>(Kind));
    word(Bytes, Body.size());
    return Bytes + Body;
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

// Reads columns in order. Once one is cut short, it and all others are empty.
class ColumnReader {
public:
  explicit ColumnReader(StringRef Bytes) : Rest(Bytes) {}

  StringRef text() {
    IsWhole = IsWhole && Rest.size() >= 4 && Rest.size() - 4 >= support::endian::read32le(Rest.data());
    StringRef Text = IsWhole ? Rest.substr(4, support::endian::read32le(Rest.data())) : "";
    Rest = Rest.substr(4 + Text.size());
    return Text;
  }

  template <typename Item> ArrayRef<Item> items() {
    static_assert(alignof(Item) == 1);
    StringRef Bytes = text();
    IsWhole = IsWhole && Bytes.size() % sizeof(Item) == 0;
    return {reinterpret_cast<const Item *>(Bytes.data()), Bytes.size() / sizeof(Item)};
  }

  bool isAtEnd() const { return IsWhole && Rest.empty(); }

private:
  StringRef Rest;
  bool IsWhole = true;
};

} // namespace regalloc_ml
