// Compile again, and leave some functions to LLVM this time. A host starts the second compile; without one, we do.
//
// The second compile reads the functions from the file that REGALLOC_ML_SPARED names, as the first one's records.
#pragma once

#include "Host.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/Signals.h"

#include <map>
#include <mutex>
#include <sys/stat.h>

namespace regalloc_ml {

inline constexpr char SparedVariable[] = "REGALLOC_ML_SPARED";

struct Failure {
  std::string Function, Cause;
};

// Empty if it cannot be read. A file under /proc does not tell its size.
inline std::string contentOfFile(const char *Path) {
  auto File = MemoryBuffer::getFileAsStream(Path);
  return File ? (*File)->getBuffer().str() : "";
}

inline const std::string &sparedRecords() {
  static const std::string Records = [] {
    const char *Path = std::getenv(SparedVariable);
    std::string Content = Path ? contentOfFile(Path) : "";
    // Else the same function would fail again and again.
    if (Path && Content.empty())
      reportFatalUsageError(Twine("regalloc-ml cannot read ") + Path + ", which " + SparedVariable + " names");
    return Content;
  }();
  return Records;
}

// Why an earlier compile wants LLVM's own allocation for a function, or an empty text.
inline StringRef whySpared(const MachineFunction &MF) {
  static const auto Causes = [] {
    std::map<std::pair<StringRef, StringRef>, StringRef> Found;
    for (StringRef Rest = sparedRecords(); Rest.size() > 4;) {
      StringRef Body = ColumnReader(Rest.substr(4)).text();
      Rest = Rest.substr(8 + Body.size());
      ColumnReader In(Body);
      StringRef Function = In.text(), Cause = In.text();
      Found[{In.text(), Function}] = Cause;
    }
    return Found;
  }();
  auto Found = Causes.find({MF.getFunction().getParent()->getSourceFileName(), MF.getName()});
  return Found == Causes.end() ? "" : Found->second;
}

inline SmallVector<const char *> ownArguments() {
  static const std::string Line = contentOfFile("/proc/self/cmdline");
  SmallVector<const char *> Arguments;
  for (size_t Start = 0; Start < Line.size(); Start += std::strlen(Arguments.back()) + 1)
    Arguments.push_back(Line.data() + Start);
  return Arguments;
}

inline std::string ownProgram() { return sys::fs::getMainExecutable("", nullptr); }

inline bool isKnownProgram() {
  return Regex("^(clang(\\+\\+)?|llc|(ld\\.)?lld)(-[0-9.]+)?$").match(sys::path::filename(ownProgram()));
}

// Why this process cannot be run once more with the same effect, or an empty text.
inline std::string whyNoRestart() {
  SmallVector<const char *> Arguments = ownArguments();
  if (Arguments.empty() || !isKnownProgram())
    return "this program is not known to be clang, llc or lld";
  BumpPtrAllocator Words;
  consumeError(cl::ExpansionContext(Words, cl::TokenizeGNUCommandLine).expandResponseFiles(Arguments));
  append_range(Arguments, ownArguments());
  Regex Stream("^(@|-o|-[^D].*=)?(-|/dev/std(in|out)|/(dev|proc/self)/fd/[01])$");
  for (StringRef Word : Arguments)
    if (struct stat Status; Stream.match(Word) || (!stat(Word.ltrim('@').data(), &Status) && S_ISFIFO(Status.st_mode)))
      return "`" + Word.str() + "` is a stream, which cannot be read or written twice";
  // llc's input is standard input unless it is named.
  if (sys::path::filename(ownProgram()).starts_with("llc") &&
      none_of(drop_begin(Arguments), [](StringRef Word) { return Regex("^[^-].*\\.(ll|bc|mir|o)$").match(Word); }))
    return "the input may be a stream, which cannot be read twice";
  return "";
}

// Replaces the process, and returns only with the reason why it could not.
inline std::string restart(StringRef Records) {
  if (std::string Obstacle = whyNoRestart(); !Obstacle.empty())
    return Obstacle;
  FILE *Spared = std::tmpfile();
  if (!Spared || !writeAll(fileno(Spared), sparedRecords() + Records.str()) || fcntl(fileno(Spared), F_SETFD, 0))
    return std::string("no temporary file could be written: ") + std::strerror(errno);
  setenv(SparedVariable, ("/proc/self/fd/" + std::to_string(fileno(Spared))).c_str(), 1);
  // If the first compile did read standard input, the second must fail rather than find it empty.
  dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDIN_FILENO);
  // This removes the unfinished output files.
  sys::RunInterruptHandlers();
  SmallVector<const char *> Arguments = ownArguments();
  Arguments.push_back(nullptr);
  execv(ownProgram().c_str(), const_cast<char **>(Arguments.data()));
  return std::strerror(errno);
}

[[noreturn]] inline void compileAgain(Host &Link, const Module &Whole, ArrayRef<Failure> Failures) {
  // Of the linker's threads, the first to come here ends all.
  static std::mutex Turn;
  Turn.lock();
  std::string Records;
  for (const Failure &Each : Failures)
    Records += (Record(Tag::Lost) << Each.Function << Each.Cause << Whole.getSourceFileName()).bytes();
  std::string Obstacle = Host::folder() ? Link.ask(Whole, Records) : restart(Records);
  reportFatalUsageError("regalloc-ml: " + Twine(Failures[0].Function) +
                        " needs LLVM's own allocation: " + Failures[0].Cause + ". That takes a second compile, but " +
                        Obstacle + ". Use files, or `regalloc-ml cc`");
}

} // namespace regalloc_ml
