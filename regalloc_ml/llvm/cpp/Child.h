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

// Elsewhere there is no standby, which needs /proc, and no child is known to be stuck.
#ifdef __linux__
inline Descriptor memoryFile() { return Descriptor(memfd_create("", 0)); }
inline bool endWithParent() { return !prctl(PR_SET_PDEATHSIG, SIGKILL); }
inline bool readProcessorTime(pid_t Process, timespec &Time) {
  clockid_t Clock;
  return !clock_getcpuclockid(Process, &Clock) && !clock_gettime(Clock, &Time);
}
#else
inline Descriptor memoryFile() { return Descriptor(); }
inline bool endWithParent() { return false; }
inline bool readProcessorTime(pid_t, timespec &) { return false; }
#endif

inline constexpr std::array Crashes{SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGABRT, SIGFPE};

// One end of a fork. The child must end by `await`, and never by returning.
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
    install_fatal_error_handler([](void *Own, const char *Reason, bool) { static_cast<Child *>(Own)->fail(Reason); },
                                this);
  }

  Child(const Child &) = delete;

  // Only the parent gets here.
  ~Child() { end(); }

  bool isInside() const { return Process == 0; }

  void tell(StringRef Bytes) const { Other.send(Succeeded + Bytes.str()); }

  std::string await() const {
    std::optional<std::string> Order = Other.receive();
    if (!Order)
      _exit(0);
    return *Order;
  }

  // The rest is for the parent.
  void order(StringRef Bytes) const { Other.send(Bytes); }

  // Waits until it has something to say. At the fork, another thread may have held a lock that it needs.
  bool isStuck() const {
    for (timespec Before{-1}, Now; Other.staysSilentFor(PatienceMilliseconds) && readProcessorTime(Process, Now); Before = Now)
      if (Now.tv_sec == Before.tv_sec && Now.tv_nsec == Before.tv_nsec)
        return true;
    return false;
  }

  bool hasTold(StringRef Bytes) const { return !isStuck() && Other.receive() == Succeeded + Bytes.str(); }

  Expected<std::string> hear() {
    std::optional<std::string> Reply = Other.receive();
    if (Reply && Reply->front() == Succeeded)
      return Reply->substr(1);
    if (Reply)
      return createStringError(Twine(Reply->substr(1)));
    if (int Status = end(); WIFSIGNALED(Status) && is_contained(Crashes, WTERMSIG(Status)))
      return createStringError(Twine("the probe ended with: ") + strsignal(WTERMSIG(Status)));
    // Another try might succeed, so this must not decide which code the function gets.
    refuse("a forked copy of the compiler was killed, or has run out of memory");
  }

private:
  static constexpr char Succeeded = 0, Failed = 1;
  static constexpr int PatienceMilliseconds = 1500;

  [[noreturn]] void fail(StringRef Reason) const {
    Other.send(Failed + Reason.str());
    _exit(1);
  }

  // One that is already dying keeps its own status.
  int end() {
    int Status = 0;
    if (pid_t Own = std::exchange(Process, -1); Own > 0 && !waitpid(Own, &Status, WNOHANG)) {
      kill(Own, SIGKILL);
      sys::RetryAfterSignal(-1, waitpid, Own, &Status, 0);
    }
    return Status;
  }

  pid_t Process = -1;
  Connection Other;
};

inline Expected<std::string> runInChild(function_ref<std::string()> Work) {
  Child Probe;
  if (Probe.isInside()) {
    Probe.tell(Work());
    Probe.await();
  }
  return Probe.isStuck() ? runInChild(Work) : Probe.hear();
}

} // namespace regalloc_ml
