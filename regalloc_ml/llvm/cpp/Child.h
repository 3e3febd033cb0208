// Do something to a function in a forked child, so that neither its changes nor a crash reach the compiler.
#pragma once

#include "Host.h"

#include "llvm/Support/Error.h"

#include <csignal>
#include <sys/wait.h>

namespace regalloc_ml {

inline constexpr std::array Crashes{SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGABRT, SIGFPE};

// One end of a fork. In the child, `reply` takes the place of returning.
class Child {
public:
  Child() {
    auto [Parents, Childs] = Connection::pair();
    if (!Parents || !Childs || (Process = fork()) < 0)
      refuse(Twine("cannot fork the compiler: ") + std::strerror(errno));
    Other = isInside() ? Connection(std::move(Childs)) : std::move(Parents);
    if (!isInside())
      return;
    // The compiler's own handlers would delete its output file.
    for (int Signal : Crashes)
      std::signal(Signal, SIG_DFL);
    remove_fatal_error_handler();
    install_fatal_error_handler([](void *Own, const char *Reason, bool) { static_cast<Child *>(Own)->finish(Failed, Reason); },
                                this);
  }

  bool isInside() const { return Process == 0; }

  [[noreturn]] void reply(StringRef Bytes) const { finish(Succeeded, Bytes); }

  Expected<std::string> wait() const {
    std::optional<std::string> Reply = Other.receive();
    int Status = 0;
    sys::RetryAfterSignal(-1, waitpid, Process, &Status, 0);
    if (!Reply)
      return createStringError(WIFSIGNALED(Status) ? Twine("the probe ended with: ") + strsignal(WTERMSIG(Status))
                                                   : "the probe ended early");
    if (Reply->front() == Failed)
      return createStringError(Twine(Reply->substr(1)));
    return Reply->substr(1);
  }

private:
  // The reply says so itself, since a compiler that ignores SIGCHLD gets no status.
  static constexpr char Succeeded = 0, Failed = 1;

  [[noreturn]] void finish(char Verdict, StringRef Bytes) const {
    Other.send(Verdict + Bytes.str());
    _exit(0);
  }

  pid_t Process = -1;
  Connection Other;
};

inline Expected<std::string> runInChild(function_ref<std::string()> Work) {
  Child Probe;
  if (Probe.isInside())
    Probe.reply(Work());
  return Probe.wait();
}

} // namespace regalloc_ml
