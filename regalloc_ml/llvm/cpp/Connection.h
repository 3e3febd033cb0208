// A stream socket to a host. Each message on it is a size and then that many bytes.
#pragma once

#include "Record.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"

#include <cstring>
#include <fcntl.h>
#include <optional>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace regalloc_ml {

// clang would follow a fatal error with a stack dump, and ask for a bug report.
[[noreturn]] inline void refuse(const Twine &Cause) {
  errs() << ("regalloc-ml: error: " + Cause + "\n").str();
  sys::RunInterruptHandlers();
  _exit(1);
}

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

// It stays clear of the standard streams, which the build may have closed, and no program that we start inherits it.
class Descriptor {
public:
  explicit Descriptor(int Opened = -1) : File(Opened < 0 ? -1 : fcntl(Opened, F_DUPFD_CLOEXEC, FirstFree)) {
    if (Opened >= 0)
      close(Opened);
  }

  Descriptor(Descriptor &&Other) : File(std::exchange(Other.File, -1)) {}

  Descriptor &operator=(Descriptor Other) {
    std::swap(File, Other.File);
    return *this;
  }

  ~Descriptor() {
    if (int Error = errno; File >= 0)
      close(File), errno = Error;
  }

  explicit operator bool() const { return File >= 0; }
  int operator*() const { return File; }

private:
  static constexpr int FirstFree = 4;
  int File;
};

class Connection {
public:
  Connection() = default;
  explicit Connection(Descriptor Socket) : Socket(std::move(Socket)) {}

  // To the socket of this name in an open folder. It is false if nobody listens there.
  static Connection to(const Descriptor &Folder, StringRef Path, StringRef Name) {
    Connection Made(Descriptor(socket(AF_UNIX, SOCK_STREAM, 0)));
    sockaddr_un Address = addressOf(Folder, Path, Name);
    bool IsMade = Made && !sys::RetryAfterSignal(-1, ::connect, *Made.Socket, (sockaddr *)&Address, sizeof Address);
    return IsMade ? std::move(Made) : Connection();
  }

  static Descriptor listen(const Descriptor &Folder, StringRef Path, StringRef Name) {
    Descriptor Listener(socket(AF_UNIX, SOCK_STREAM, 0));
    sockaddr_un Address = addressOf(Folder, Path, Name);
    bool IsMade = Listener && !bind(*Listener, (sockaddr *)&Address, sizeof Address) && !::listen(*Listener, SOMAXCONN);
    return IsMade ? std::move(Listener) : Descriptor();
  }

  // One end, and the other for a program that we start.
  static std::pair<Connection, Descriptor> pair() {
    int Ends[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM, 0, Ends);
    return {Connection(Descriptor(Ends[0])), Descriptor(Ends[1])};
  }

  explicit operator bool() const { return bool(Socket); }

  bool send(StringRef Body) const {
    support::ulittle32_t Size(Body.size());
    return sendAll({reinterpret_cast<const char *>(&Size), 4}) && sendAll(Body);
  }

  std::optional<std::string> receive() const {
    std::string Body(4, 0);
    if (!readAll(*Socket, Body))
      return std::nullopt;
    Body.assign(support::endian::read32le(Body.data()), 0);
    return readAll(*Socket, Body) ? std::optional(std::move(Body)) : std::nullopt;
  }

  bool staysSilentFor(int Milliseconds) const {
    pollfd Wanted{*Socket, POLLIN};
    return !sys::RetryAfterSignal(-1, poll, &Wanted, 1, Milliseconds);
  }

  // The other end notices at once, even if a forked child still holds the socket.
  void hangUp() {
    shutdown(*Socket, SHUT_RDWR);
    Socket = Descriptor();
  }

private:
  // A host that has gone must not end the compiler by SIGPIPE.
  bool sendAll(StringRef Bytes) const {
    for (ssize_t Count = 0; !Bytes.empty(); Bytes = Bytes.drop_front(Count))
      if ((Count = sys::RetryAfterSignal(-1, ::send, *Socket, Bytes.data(), Bytes.size(), MSG_NOSIGNAL)) < 0)
        return false;
    return true;
  }

  // An address holds only about a hundred bytes.
  static sockaddr_un addressOf(const Descriptor &Folder, StringRef Path, StringRef Name) {
    sockaddr_un Address{};
    Address.sun_family = AF_UNIX;
    std::string Whole = (Path + "/" + Name).str();
    if (Whole.size() >= sizeof Address.sun_path)
      Whole = ("/proc/self/fd/" + Twine(*Folder) + "/" + Name).str();
    Whole.copy(Address.sun_path, sizeof Address.sun_path - 1);
    return Address;
  }

  Descriptor Socket;
};

} // namespace regalloc_ml
