// Where the passes of one module send their records: to a file, or to the process that started the compiler.
#pragma once

#include "Connection.h"

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/ErrorHandling.h"

namespace regalloc_ml {

class Host {
public:
  static const char *folder() { return std::getenv("REGALLOC_ML_HOST"); }
  static const char *file() { return std::getenv("REGALLOC_ML_CAPTURE"); }

  Host() = default;
  Host(const Host &) = delete;

  // The notes wait until now, since a second compile would repeat them.
  ~Host() { errs() << Notes; }

  // Says that the policy has a part in whatever goes wrong with this module from here on.
  void greet(const Module &From) {
    if (!folder() || Socket)
      return;
    Socket = Connection::to(Descriptor(open(folder(), O_RDONLY | O_DIRECTORY)), folder(), "socket");
    require(Socket && Socket.send((Record(Tag::Module) << From.getSourceFileName()).bytes()), "reach `regalloc-ml cc`");
  }

  void tell(const Module &From, StringRef Records) {
    if (Held)
      return Held->push_back({&From, Records.str()});
    if (!folder()) {
      if (!Capture)
        Capture = Descriptor(open(file(), O_WRONLY | O_CREAT | O_APPEND, 0666));
      return require(Capture && writeAll(*Capture, Records), "write its capture");
    }
    greet(From);
    require(Socket.send(Records), "reach `regalloc-ml cc`");
  }

  // The body of the reply. Only a process gives one, and only to a request, a fault or an unserved or lost function.
  std::string ask(const Module &From, StringRef Records) {
    tell(From, Records);
    std::optional<std::string> Reply = Socket.receive();
    require(Reply.has_value(), "reach `regalloc-ml cc`");
    return *Reply;
  }

  // During a trial, records wait until this process is known to be the one that goes on.
  void hold() { Held.emplace(); }
  bool isOnTrial() const { return Held.has_value(); }

  void release() {
    auto Waiting = std::exchange(Held, std::nullopt);
    for (auto &[From, Records] : *Waiting)
      tell(*From, Records);
  }

  // Says that a function gets LLVM's own allocation. The host may end the compile instead of replying.
  void reportUnserved(const MachineFunction &MF, StringRef Cause) {
    if (folder()) {
      ask(*MF.getFunction().getParent(), (Record(Tag::Unserved) << MF.getName() << Cause).bytes());
      return;
    }
    raw_string_ostream Stream(Notes);
    printEscapedString(MF.getName(), Stream << "regalloc-ml: note: ");
    Stream << " gets LLVM's own allocation: " << Cause << "\n";
  }

  // Ends the compile. The host would take any other failure for one that LLVM's own allocation can mend.
  [[noreturn]] void fail(const Module &From, StringRef Cause) {
    if (folder())
      ask(From, (Record(Tag::Fault) << Cause).bytes());
    refuse(Cause);
  }

  void note(StringRef Lines) { Notes += Lines; }

private:
  static void require(bool Succeeded, StringRef Action) {
    if (!Succeeded)
      reportFatalUsageError("regalloc-ml cannot " + Action + ": " + std::strerror(errno));
  }

  Connection Socket;
  Descriptor Capture;
  std::optional<std::vector<std::pair<const Module *, std::string>>> Held;
  std::string Notes;
};

} // namespace regalloc_ml
