// A fork after which either process may go on as the compiler. Until it is settled which, neither says anything.
//
// If the child goes on, the parent only waits for it and then ends as it did. So the build sees one compiler.
#pragma once

#include "Child.h"
#include "Restart.h"

#include <sys/resource.h>

namespace regalloc_ml {

class Standby {
public:
  // A child has no copy of other threads, and the remarks of both would reach one file.
  static bool isPossible(LLVMContext &Context) {
    static const bool IsCompiler = isKnownProgram();
    struct stat Threads;
    struct sigaction OnChild;
    return IsCompiler && Waiting < MostWaiting && !Context.getLLVMRemarkStreamer() && !stat("/proc/self/task", &Threads) &&
           Threads.st_nlink == 3 && !sigaction(SIGCHLD, nullptr, &OnChild) && OnChild.sa_handler == SIG_DFL &&
           fcntl(STDERR_FILENO, F_GETFD) >= 0;
  }

  explicit Standby(Host &Link)
      : Link(Link), Messages(dup(STDERR_FILENO)), Held{memoryFile(), memoryFile()} {
    auto [Parents, Childs] = Connection::pair();
    pid_t Parent = getpid();
    if (!Messages || !Held[0] || !Held[1] || !Parents || !Childs || (Process = fork()) < 0)
      refuse(Twine("cannot fork the compiler: ") + std::strerror(errno));
    Other = isInside() ? Connection(std::move(Childs)) : std::move(Parents);
    if (isInside() && (!endWithParent() || getppid() != Parent))
      _exit(1);
    dup2(*Held[isInside()], STDERR_FILENO);
    Link.hold();
    if (!isInside())
      yieldOnFailure();
  }

  Standby(const Standby &) = delete;

  bool isInside() const { return Process == 0; }

  // In the child. It returns only if it is to go on, with what the parent has said in yielding.
  std::string report(StringRef Bytes) {
    Other.send(Bytes);
    std::optional<std::string> Cause = Other.receive();
    if (!Cause)
      _exit(0);
    ++Waiting;
    speak(Held[1]);
    Link.release();
    return *Cause;
  }

  // In the parent. A child that fails does so as the compiler alone would, and we fail with it.
  std::string hear() {
    std::optional<std::string> Bytes = Other.receive();
    if (!Bytes)
      yield("");
    return *Bytes;
  }

  void goOn() {
    Other.hangUp();
    sys::RetryAfterSignal(-1, waitpid, Process, nullptr, 0);
    for (auto [Signal, Action] : zip(Crashes, Actions))
      sigaction(Signal, &Action, nullptr);
    remove_fatal_error_handler();
    remove_bad_alloc_error_handler();
    speak(Held[0]);
    Link.release();
  }

  // A signal handler calls this, so it allocates nothing.
  [[noreturn]] void yield(StringRef Cause) {
    Other.send(Cause);
    int Status = 0;
    if (sys::RetryAfterSignal(-1, waitpid, Process, &Status, 0) < 0)
      _exit(1);
    speak(Held[1]);
    if (WIFSIGNALED(Status)) {
      sys::RunInterruptHandlers();
      sigset_t None;
      sigemptyset(&None), sigprocmask(SIG_SETMASK, &None, nullptr);
      // Our core dump would replace the child's.
      rlimit NoCore{};
      setrlimit(RLIMIT_CORE, &NoCore), std::signal(WTERMSIG(Status), SIG_DFL), raise(WTERMSIG(Status));
    }
    _exit(WIFEXITED(Status) ? WEXITSTATUS(Status) : 1);
  }

private:
  // The compiler's own handlers would delete the output file, which the child still needs. LLVM cannot give back its
  // handler of fatal errors, so later ones are printed in its default words.
  void yieldOnFailure() {
    Current = this;
    struct sigaction Yield{};
    Yield.sa_handler = [](int) { Current->yield("the compiler crashed under the policy's allocation"); };
    Yield.sa_flags = SA_ONSTACK;
    for (auto [Signal, Action] : zip(Crashes, Actions))
      sigaction(Signal, &Yield, &Action);
    remove_fatal_error_handler();
    install_fatal_error_handler([](void *, const char *Reason, bool) { Current->yield(Reason); });
    // That is no verdict on the allocation.
    install_bad_alloc_error_handler([](void *, const char *, bool) {
      writeAll(*Current->Messages, "regalloc-ml: error: the compiler has run out of memory\n");
      sys::RunInterruptHandlers();
      _exit(1);
    });
  }

  // Gives standard error back, and prints what was held. Nobody prints that again.
  void speak(const Descriptor &From) {
    dup2(*Messages, STDERR_FILENO);
    char Part[4096];
    for (ssize_t Count, Done = 0; (Count = pread(*From, Part, sizeof Part, Done)) > 0; Done += Count)
      writeAll(STDERR_FILENO, {Part, size_t(Count)});
    ftruncate(*From, 0);
  }

  // Each parent that waits keeps the memory that it had.
  static constexpr int MostWaiting = 8;
  static inline int Waiting = 0;
  static inline Standby *Current = nullptr;

  Host &Link;
  Descriptor Messages;
  // What the parent and the child have printed since the fork.
  Descriptor Held[2];
  Connection Other;
  pid_t Process = -1;
  struct sigaction Actions[Crashes.size()];
};

} // namespace regalloc_ml
