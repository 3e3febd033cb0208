// Do something to a function in a forked child, so that neither its changes nor a crash reach the compiler.
#pragma once

#include "Host.h"

#include "llvm/Support/Error.h"

#include <csignal>
#include <sys/wait.h>
#ifdef __linux__
#include <sys/mman.h>
#include <sys/prctl.h>
#endif

namespace regalloc_ml {

// Only a standby needs these to work, and there is none without Linux's /proc.
#ifdef __linux__
inline Descriptor memoryFile() { return Descriptor(memfd_create("", 0)); }
inline bool endWithParent() { return !prctl(PR_SET_PDEATHSIG, SIGKILL); }
#else
inline Descriptor memoryFile() { return Descriptor(); }
inline bool endWithParent() { return false; }
#endif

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
    endWithParent();
    install_bad_alloc_error_handler([](void *, const char *, bool) { _exit(1); });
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
    if (!Reply && WIFSIGNALED(Status) && is_contained(Crashes, WTERMSIG(Status)))
      return createStringError(Twine("the probe ended with: ") + strsignal(WTERMSIG(Status)));
    // Another try might succeed, so this must not decide which code the function gets.
    if (!Reply)
      refuse("a forked copy of the compiler was killed, or has run out of memory");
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
