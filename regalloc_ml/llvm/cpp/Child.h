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

  bool hasTold(StringRef Bytes) const { return Other.receive() == Succeeded + Bytes.str(); }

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

  [[noreturn]] void fail(StringRef Reason) const {
    Other.send(Failed + Reason.str());
    _exit(1);
  }

  // A child ends when it next waits for an order.
  int end() {
    Other.hangUp();
    int Status = 0;
    if (Process > 0)
      sys::RetryAfterSignal(-1, waitpid, std::exchange(Process, -1), &Status, 0);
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
  return Probe.hear();
}

} // namespace regalloc_ml
