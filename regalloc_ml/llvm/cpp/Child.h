// Do something to a function in a forked child, so that neither its changes nor a crash reach the compiler.
#pragma once

#include "Host.h"

#include "llvm/Support/Error.h"

#include <csignal>
#include <sys/wait.h>

namespace regalloc_ml {

// One end of a fork. In the child, `reply` takes the place of returning.
class Child {
public:
  Child() {
    int Ends[2];
    if (pipe(Ends) || (Process = fork()) < 0)
      reportFatalUsageError(Twine("regalloc-ml cannot fork the compiler: ") + std::strerror(errno));
    Pipe = Ends[isInside()];
    close(Ends[!isInside()]);
    if (!isInside())
      return;
    // The compiler's own handlers would delete its output file.
    for (int Signal : {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGABRT, SIGFPE})
      std::signal(Signal, SIG_DFL);
    remove_fatal_error_handler();
    install_fatal_error_handler(
        [](void *Pipe, const char *Reason, bool) { finish(reinterpret_cast<intptr_t>(Pipe), Reason, Failed); },
        reinterpret_cast<void *>(intptr_t(Pipe)));
  }

  bool isInside() const { return Process == 0; }

  [[noreturn]] void reply(StringRef Bytes) const { finish(Pipe, Bytes, 0); }

  // The reply has its length in front: the children of other threads may hold the pipe open for a while yet.
  Expected<std::string> wait() const {
    std::string Bytes(4, 0);
    bool IsWhole = readAll(Pipe, Bytes);
    Bytes.assign(IsWhole ? support::endian::read32le(Bytes.data()) : 0, 0);
    IsWhole = IsWhole && readAll(Pipe, Bytes);
    close(Pipe);
    int Status = 0;
    sys::RetryAfterSignal(-1, waitpid, Process, &Status, 0);
    if (WIFSIGNALED(Status))
      return createStringError(Twine("the probe ended with: ") + strsignal(WTERMSIG(Status)));
    if (!IsWhole || WEXITSTATUS(Status))
      return createStringError(IsWhole ? Twine(Bytes) : "the probe ended early");
    return Bytes;
  }

private:
  static constexpr int Failed = 1;

  [[noreturn]] static void finish(int Pipe, StringRef Bytes, int Status) {
    support::ulittle32_t Size(Bytes.size());
    _exit(writeAll(Pipe, {reinterpret_cast<const char *>(&Size), 4}) && writeAll(Pipe, Bytes) ? Status : Failed);
  }

  pid_t Process = -1;
  int Pipe = -1;
};

inline Expected<std::string> runInChild(function_ref<std::string()> Work) {
  Child Probe;
  if (Probe.isInside())
    Probe.reply(Work());
  return Probe.wait();
}

} // namespace regalloc_ml
