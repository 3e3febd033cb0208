// One module's connection to the resident host of a policy, which is started if it does not run yet.
//
// Each request is complete in itself, so if the host is killed, the next one gives the same reply. A compile that cannot
// share a host starts one of its own. llvm/plugin/resident.py is the other end.
#pragma once

#include "Host.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/xxhash.h"

#include <csignal>
#include <spawn.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

extern "C" char **environ;

namespace regalloc_ml {

class Resident {
public:
  // `Linked` is what `hosted_library` has put into the library.
  Resident(StringRef Linked, std::shared_ptr<Host> Link) : Link(std::move(Link)) {
    ColumnReader In(Linked);
    Key = In.text();
    for (StringRef Word : split(In.text(), '\0'))
      Command.push_back(Word.str());
    HasUsersCode = !In.text().empty();
    Payload = In.text();
  }

  ~Resident() { hangUp(); }

  std::string ask(const Module &From, StringRef Request) {
    for (int Attempt = 0; Attempt < MaxAttempts; ++Attempt) {
      // A shared host that cannot start has nowhere to say why.
      std::optional<std::string> Reply;
      if (Socket || connect(From, /*IsShared=*/MayShare && Attempt % 3 != 2))
        Reply = exchange(Request);
      if (Reply) {
        ColumnReader In(*Reply);
        StringRef Answer = In.text(), Printed = In.text(), Fault = In.text();
        if (Fault.empty()) {
          if (HasUsersCode)
            Earlier.push_back(Request.str());
          Link->note(Printed);
          return Answer.str();
        }
        if (Own)
          Link->fail(From, Fault);
        // The cause may lie in what a shared host has inherited from another build.
        MayShare = false;
      }
      if (int Status = hangUp(); WIFEXITED(Status) && WEXITSTATUS(Status))
        Link->fail(From, "the policy's host, " + Command[0] + ", ended with status " + itostr(WEXITSTATUS(Status)) + Hint);
    }
    Link->fail(From, "the policy's host was killed " + itostr(MaxAttempts) + " times; it may have run out of memory");
  }

private:
  static constexpr int MaxAttempts = 12;
  static constexpr char Hint[] = ". If regalloc-ml has moved or changed, run `regalloc-ml plugin` again";

  std::optional<std::string> exchange(StringRef Request) { return Socket.send(Request) ? Socket.receive() : std::nullopt; }

  // A user's code may read the compiler's folder and environment, and remember the module's earlier functions.
  bool connect(const Module &From, bool IsShared) {
    if (!(IsShared && connectToShared()))
      startOwn(From);
    SmallString<256> Folder;
    std::string Environment;
    if (HasUsersCode && !sys::fs::current_path(Folder))
      for (char **Entry = environ; *Entry; ++Entry)
        Environment.append(*Entry, std::strlen(*Entry) + 1);
    return Socket.send((Record(Tag::Module) << From.getSourceFileName() << Folder << Environment).bytes()) &&
           all_of(Earlier, [&](StringRef Request) { return exchange(Request).has_value(); });
  }

  bool connectToShared() {
    std::string Path = "/tmp/regalloc-ml-hosts-" + utostr(geteuid());
    if (const char *Cache = std::getenv("REGALLOC_ML_CACHE"); Cache && *Cache)
      Path = Cache + std::string("/hosts");
    SmallString<256> Absolute(Path);
    if (sys::fs::make_absolute(Absolute) || sys::fs::create_directories(Absolute, true, sys::fs::owner_all))
      return false;
    // The folder is all that keeps other users from asking our host, and from answering in its place.
    Descriptor Folder(open(Absolute.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    if (struct stat Status; !Folder || fstat(*Folder, &Status) || Status.st_uid != geteuid() || Status.st_mode & 077)
      return false;
    // Machines may share a cache.
    char Machine[256] = {};
    gethostname(Machine, sizeof Machine - 1);
    // A user's code must see the files that the compiler sees.
    sys::fs::UniqueID Mounts{};
    if (HasUsersCode)
      sys::fs::getUniqueID("/proc/self/ns/mnt", Mounts);
    std::string Name = utohexstr(xxh3_64bits(Machine + utostr(Mounts.getFile())) >> 32, true) + "-" + Key.str();
    if ((Socket = Connection::to(Folder, Absolute, Name)))
      return true;
    // Of a parallel build's compiles, one starts the host. The others wait in the socket's queue until it is ready.
    if (sys::RetryAfterSignal(-1, flock, *Folder, LOCK_EX))
      return false;
    Connection Input;
    if (!(Socket = Connection::to(Folder, Absolute, Name))) {
      unlinkat(*Folder, Name.c_str(), 0);
      if (Descriptor Listener = Connection::listen(Folder, Absolute, Name); Listener && start(Input, *Listener, Absolute + "/" + Name))
        Socket = Connection::to(Folder, Absolute, Name);
    }
    flock(*Folder, LOCK_UN);
    if (Input)
      Input.send(Payload);
    return bool(Socket);
  }

  void startOwn(const Module &From) {
    if (!(Own = start(Socket)))
      Link->fail(From, "cannot start the policy's host, " + Command[0] + ": " + std::strerror(errno) + Hint);
    Socket.send(Payload);
  }

  // The host reads its policy from `Input`. A shared one gets its socket as descriptor 3, and none of the build's streams.
  pid_t start(Connection &Input, int Listener = -1, const Twine &Place = "") {
    Descriptor Other;
    std::tie(Input, Other) = Connection::pair();
    if (!Input || !Other)
      return 0;
    std::string Last = Place.str();
    std::vector<char *> Words;
    for (std::string &Word : Command)
      Words.push_back(Word.data());
    Words.insert(Words.end(), {Last.data(), nullptr});

    posix_spawn_file_actions_t Files;
    posix_spawn_file_actions_init(&Files);
    posix_spawn_file_actions_adddup2(&Files, *Other, STDIN_FILENO);
    if (Listener >= 0) {
      posix_spawn_file_actions_adddup2(&Files, Listener, 3);
      posix_spawn_file_actions_addopen(&Files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    }
    if (Listener >= 0 || fcntl(STDERR_FILENO, F_GETFD) >= 0)
      posix_spawn_file_actions_adddup2(&Files, STDERR_FILENO, STDOUT_FILENO);
    posix_spawnattr_t Attributes;
    posix_spawnattr_init(&Attributes);
    sigset_t Signals;
    sigfillset(&Signals), posix_spawnattr_setsigdefault(&Attributes, &Signals);
    sigemptyset(&Signals), posix_spawnattr_setsigmask(&Attributes, &Signals);
    posix_spawnattr_setflags(&Attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
    pid_t Process = 0;
    int Error = posix_spawn(&Process, Words[0], &Files, &Attributes, Words.data(), environ);
    posix_spawn_file_actions_destroy(&Files);
    posix_spawnattr_destroy(&Attributes);
    errno = Error;
    return Error ? 0 : Process;
  }

  // How a host of our own has ended.
  int hangUp() {
    Socket.hangUp();
    int Status = 0;
    if (Own)
      sys::RetryAfterSignal(-1, waitpid, std::exchange(Own, 0), &Status, 0);
    return Status;
  }

  std::shared_ptr<Host> Link;
  StringRef Key, Payload;
  std::vector<std::string> Command, Earlier;
  bool HasUsersCode, MayShare = true;
  Connection Socket;
  pid_t Own = 0;
};

} // namespace regalloc_ml
