// Where the passes of one module send their records: to a file, or to the process that started the compiler.
//
// That process holds two FIFOs open, which all threads and jobs of the compiler share under a lock.
#pragma once

#include "Record.h"

#include "llvm/CodeGen/MachineFunction.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/ErrorHandling.h"

#include <atomic>
#include <cstring>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace regalloc_ml {

inline bool writeAll(int File, StringRef Bytes) {
  for (ssize_t Count = 0; !Bytes.empty(); Bytes = Bytes.drop_front(Count))
    if ((Count = sys::RetryAfterSignal(-1, ::write, File, Bytes.data(), Bytes.size())) < 0)
      return false;
  return true;
}

inline bool readAll(int File, std::string &Bytes) {
  for (size_t Done = 0; Done < Bytes.size();) {
    ssize_t Count = sys::RetryAfterSignal(-1, ::read, File, Bytes.data() + Done, Bytes.size() - Done);
    if (Count <= 0)
      return false;
    Done += Count;
  }
  return true;
}

class Host {
public:
  static const char *folder() { return std::getenv("REGALLOC_ML_HOST"); }
  static const char *file() { return std::getenv("REGALLOC_ML_CAPTURE"); }

  Host() = default;
  Host(const Host &) = delete;

  // The notes wait until now, since a second compile would repeat them.
  ~Host() {
    errs() << Notes;
    for (int File : {Requests, Replies})
      if (File >= 0)
        close(File);
  }

  void tell(const Module &From, StringRef Records) { exchange(From, Records, false); }

  // The body of the reply. Only a process can give one.
  std::string ask(const Module &From, StringRef Records) { return exchange(From, Records, true); }

  // For a forked child. One that comes to ask anything has run past the place where it should have ended.
  void mute() { IsMute = true; }
  bool isMute() const { return IsMute; }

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

private:
  std::string exchange(const Module &From, StringRef Records, bool Waits) {
    if (IsMute && Waits)
      reportFatalUsageError("a pass over the whole module comes before the code is finished");
    if (IsMute)
      return "";
    if (!folder()) {
      if (Requests < 0)
        Requests = open(file(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
      require(writeAll(Requests, Records), "write its capture");
      return "";
    }
    if (Requests < 0) {
      Requests = openPipe("/requests", O_WRONLY);
      Replies = openPipe("/replies", O_RDONLY);
    }
    Record Message(Tag::Message);
    Message << Column{getpid(), Number, Waits} << From.getSourceFileName() << Records;
    std::string Reply(Waits ? 4 : 0, 0);
    bool IsWhole = !sys::RetryAfterSignal(-1, flock, Requests, LOCK_EX) && writeAll(Requests, Message.bytes()) &&
                   readAll(Replies, Reply);
    if (IsWhole && Waits) {
      Reply.assign(support::endian::read32le(Reply.data()), 0);
      IsWhole = readAll(Replies, Reply);
    }
    require(IsWhole && !flock(Requests, LOCK_UN), "reach `regalloc-ml cc`");
    return Reply;
  }

  // Without O_NONBLOCK, this would wait for ever for a host that has gone.
  static int openPipe(StringRef Name, int Mode) {
    int File = open((folder() + Name.str()).c_str(), Mode | O_NONBLOCK | O_CLOEXEC);
    require(File >= 0 && !fcntl(File, F_SETFL, Mode), "reach `regalloc-ml cc`");
    return File;
  }

  static void require(bool Succeeded, StringRef Action) {
    if (!Succeeded)
      reportFatalUsageError("regalloc-ml cannot " + Action + ": " + std::strerror(errno));
  }

  static inline std::atomic<int> Count = 0;
  int Number = Count++, Requests = -1, Replies = -1;
  bool IsMute = false;
  std::string Notes;
};

} // namespace regalloc_ml
