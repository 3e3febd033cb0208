"""Run a command under ptrace, and report what all its processes do: fork, exec, end, and change files.

A shell tells of none of that: it drops the status of a pipeline's first commands, and no program reports its children.

    python -I -S tracer.py REPORT PATIENCE FILES KEPT COMMAND...

It ends as the command does. What outlives the command gets PATIENCE seconds. Files are watched if FILES is not empty.
No file in the folder KEPT is overwritten: the earlier one is renamed. This is a process of its own because a tracer
waits for every child, and it needs only the standard library, so that it starts quickly.
"""

import contextlib
import ctypes
import json
import os
import resource
import signal
import struct
import sys
import time
from typing import Final, NamedTuple, NoReturn

# The kinds of events. A process STARTS as a copy of its parent, which FORKS. KEEPS is a write in the kept folder.
STARTS, FORKS, THREADS, EXECS, ENDS, KEEPS, LOSES_READER, OUTLIVES = range(8)
# What a command does to a file. Two different actions count as replacing it.
UPDATES, APPENDS, REPLACES, REMOVES = range(4)


class ProcessEvent(NamedTuple):
    """`number` is the parent for STARTS, the exit code for ENDS, and for EXECS whether it prints into a pipe."""

    kind: int
    process: int
    thread: int
    number: int = 0
    path: str = ""


class Touched(NamedTuple):
    """`size` and `changed` are from before the command touched the file; a size of -1 means that it was absent."""

    action: int
    size: int
    changed: int


_CONT, _GETEVENTMSG, _SEIZE, _LISTEN, _GET_SYSCALL_INFO = 7, 0x4201, 0x4206, 0x4208, 0x420E
_ON_FORK, _ON_VFORK, _ON_CLONE, _ON_EXEC, _ON_SECCOMP, _ON_STOP = 1, 2, 3, 4, 7, 128
_EXITKILL: Final = 1 << 20
_OPTIONS: Final = _EXITKILL | sum(
    1 << each for each in (_ON_FORK, _ON_VFORK, _ON_CLONE, _ON_EXEC, _ON_SECCOMP)
)
_WAIT_FOR_THREADS: Final = 0x40000000
_SET_SECCOMP, _SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _TRACE = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FF00000
_JUMP_IF_ANY, _FIRST_ARGUMENT = 0x45, 16
_WRITING: Final = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_FDCWD: Final = -100
_PATH_MAX: Final = 4096

# The system calls that change a file, with their numbers on x86-64, on i386, and on AArch64 and RISC-V. For each
# path: the argument that holds its folder, the one that holds it, and the action, which for `open` is in the next.
_CALLS: Final[dict[str, tuple[tuple[int | None, ...], list[tuple[int | None, int, int | None]]]]] = {
    "open": ((2, 5, None), [(None, 0, None)]),
    "openat": ((257, 295, 56), [(0, 1, None)]),
    "openat2": ((437, 437, 437), [(0, 1, None)]),
    "creat": ((85, 8, None), [(None, 0, REPLACES)]),
    "truncate": ((76, 92, 45), [(None, 0, UPDATES)]),
    "truncate64": ((None, 193, None), [(None, 0, UPDATES)]),
    "rename": ((82, 38, None), [(None, 0, REMOVES), (None, 1, REPLACES)]),
    "renameat": ((264, 302, 38), [(0, 1, REMOVES), (2, 3, REPLACES)]),
    "renameat2": ((316, 353, 276), [(0, 1, REMOVES), (2, 3, REPLACES)]),
    "link": ((86, 9, None), [(None, 1, REPLACES)]),
    "linkat": ((265, 303, 37), [(2, 3, REPLACES)]),
    "symlink": ((88, 83, None), [(None, 1, REPLACES)]),
    "symlinkat": ((266, 304, 36), [(1, 2, REPLACES)]),
    "unlink": ((87, 10, None), [(None, 0, REMOVES)]),
    "unlinkat": ((263, 301, 35), [(0, 1, REMOVES)]),
}
# By the kernel's AUDIT_ARCH.
_NAMES: Final = {
    architecture: {number: name for name, (numbers, _) in _CALLS.items() if (number := numbers[column])}
    for architecture, column in {0xC000003E: 0, 0x40000003: 1, 0xC00000B7: 2, 0xC00000F3: 2}.items()
}
MACHINES: Final = ("x86_64", "aarch64", "riscv64")

_libc: Final = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int) -> None:
    if getattr(_libc, function)(*map(ctypes.c_long, arguments)) == -1:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _stop_at_file_calls() -> None:
    """With a seccomp filter, all other system calls run at full speed."""
    program = []
    for architecture, names in _NAMES.items():
        tests = []
        for number, name in names.items():
            if name in ("open", "openat"):
                # Compilers open thousands of files only to read them. The flags follow the path.
                flags = _FIRST_ARGUMENT + 8 * (_CALLS[name][1][0][1] + 1)
                tests += [
                    (_JUMP_IF_EQUAL, 0, 4, number),
                    (_LOAD, 0, 0, flags),
                    (_JUMP_IF_ANY, 0, 1, _WRITING),
                ]
                tests += [(_RETURN, 0, 0, _TRACE), (_RETURN, 0, 0, _ALLOW)]
            else:
                tests += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _TRACE)]
        program += [
            (_LOAD, 0, 0, 4),
            (_JUMP_IF_EQUAL, 0, len(tests) + 1, architecture),
            (_LOAD, 0, 0, 0),
            *tests,
        ]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    _call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("prctl", _SET_SECCOMP, _MODE_FILTER, ctypes.addressof(header), 0, 0)


def _start(command: list[str], watches_files: bool) -> int:
    # Python has changed its own environment and signals, and the command is to get neither.
    with open("/proc/self/environ", "rb") as stream:
        variables = dict(each.split(b"=", 1) for each in stream.read().split(b"\0") if each.find(b"=") > 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    waiting, release = os.pipe()
    if child := os.fork():
        _call("ptrace", _SEIZE, child, 0, _OPTIONS)
        os.write(release, b"\n")
        return child
    try:
        os.close(release)
        if os.read(waiting, 1):
            if watches_files:
                _stop_at_file_calls()
            os.execvpe(command[0], command, variables)
    except OSError as error:
        print(error.strerror, file=sys.stderr, flush=True)
    os._exit(127)


def _link(thread: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{thread}/{name}")
    except OSError:
        return ""


def _memory(thread: int, address: int, size: int) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as stream:
        return os.pread(stream.fileno(), size, address)


def _action_of(flags: int) -> int | None:
    if flags & os.O_TRUNC:
        return REPLACES
    if flags & os.O_DIRECTORY or not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        return None
    return APPENDS if flags & os.O_APPEND else UPDATES


class _OutOfPatienceError(Exception):
    pass


class _Tracer:
    def __init__(self, first: int, kept: str) -> None:
        self._first, self._kept = first, kept and os.path.realpath(kept)
        self._processes = {first: first}
        # A new thread and its creator both stop, in either order.
        self._seen_early: set[int] = set()
        self.events = [ProcessEvent(STARTS, first, first)]
        self.files: dict[str, Touched] = {}
        self.started = self.ended = 0.0
        # The stops that every run has, whether or not its files are watched.
        self.stops = self.code = 0

    def follow(self, patience: float) -> None:
        def give_up(*_: object) -> NoReturn:
            raise _OutOfPatienceError

        signal.signal(signal.SIGALRM, give_up)
        try:
            while True:
                thread, status = os.waitpid(-1, _WAIT_FOR_THREADS)
                if os.WIFSTOPPED(status):
                    # It may be killed at any time.
                    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                        self._resume(thread, status >> 16, os.WSTOPSIG(status))
                elif self._processes.pop(thread, None) == thread:
                    self.ended, code = time.perf_counter(), os.waitstatus_to_exitcode(status)
                    self.events.append(ProcessEvent(ENDS, thread, thread, code))
                    if thread == self._first:
                        self._first, self.code = 0, code
                        if code:
                            return
                        signal.setitimer(signal.ITIMER_REAL, patience)
        except ChildProcessError:
            signal.setitimer(signal.ITIMER_REAL, 0)
        except _OutOfPatienceError:
            self.events += [ProcessEvent(OUTLIVES, each, each) for each in set(self._processes.values())]

    def _resume(self, thread: int, event: int, number: int) -> None:
        if thread not in self._processes:
            self._seen_early.add(thread)
            self._add(thread)
        process = self._processes[thread]
        self.stops += event != _ON_SECCOMP
        if event in (_ON_FORK, _ON_VFORK, _ON_CLONE):
            if (child := self._message(thread)) in self._seen_early:
                self._seen_early.remove(child)
            else:
                with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                    self._add(child)
            is_thread = event == _ON_CLONE and self._processes.get(child, process) == process
            self.events.append(ProcessEvent(THREADS if is_thread else FORKS, process, thread))
        elif event == _ON_EXEC:
            self.started = self.started or time.perf_counter()
            # The thread that calls exec takes over the number of the process.
            if (caller := self._message(thread)) != thread:
                self._processes.pop(caller, None)
            is_piped = _link(thread, "fd/1").startswith("pipe:")
            self.events.append(ProcessEvent(EXECS, process, caller, is_piped, _link(thread, "exe")))
        elif event == _ON_SECCOMP:
            self._note_call(process, thread)
        elif not event and number == signal.SIGPIPE:
            self.events.append(ProcessEvent(LOSES_READER, process, thread))
        stays_stopped = event == _ON_STOP and number != signal.SIGTRAP
        _call("ptrace", _LISTEN if stays_stopped else _CONT, thread, 0, 0 if event else number)

    def _add(self, thread: int) -> None:
        with open(f"/proc/{thread}/status", "rb") as stream:
            status = stream.read()
        process, parent = (
            int(status.partition(key)[2].split(None, 1)[0]) for key in (b"\nTgid:", b"\nPPid:")
        )
        self._processes[thread] = process
        if process == thread:
            self.events.append(ProcessEvent(STARTS, process, thread, parent))

    def _message(self, thread: int) -> int:
        message = ctypes.c_ulong()
        _call("ptrace", _GETEVENTMSG, thread, 0, ctypes.addressof(message))
        return message.value

    def _note_call(self, process: int, thread: int) -> None:
        layout = struct.Struct("4xI16xQ6Q")
        buffer = ctypes.create_string_buffer(layout.size)
        _call("ptrace", _GET_SYSCALL_INFO, thread, layout.size, ctypes.addressof(buffer))
        architecture, number, *arguments = layout.unpack(buffer.raw)
        name = _NAMES.get(architecture, {}).get(number)
        for folder_at, path_at, action in _CALLS[name][1] if name else ():
            try:
                if action is None:
                    flags = arguments[path_at + 1]
                    if name == "openat2":
                        flags = int.from_bytes(_memory(thread, flags, 8), sys.byteorder)
                    if (action := _action_of(flags)) is None:
                        continue
                given = os.fsdecode(_memory(thread, arguments[path_at], _PATH_MAX).partition(b"\0")[0])
            except (OSError, OverflowError):
                continue  # The address is bad, so the call fails too.
            folder = _AT_FDCWD if folder_at is None else ctypes.c_int(arguments[folder_at]).value
            path = os.path.join(_link(thread, "cwd" if folder == _AT_FDCWD else f"fd/{folder}"), given)
            # These are no files, and names such as /dev/stdout would lead to our own.
            if path.startswith(("/dev/", "/proc/", "/sys/")) and not path.startswith("/dev/shm/"):
                continue
            if str(name).startswith(("open", "creat", "truncate")):
                path = os.path.realpath(path)
            else:
                parent, last = os.path.split(path.rstrip("/"))
                path = os.path.join(os.path.realpath(parent), last)
            self._touch(process, thread, path, action)

    def _touch(self, process: int, thread: int, path: str, action: int) -> None:
        if os.path.dirname(path) == self._kept:
            if os.path.exists(path):
                os.rename(path, os.path.join(self._kept, f"{len(self.events)}-{os.path.basename(path)}"))
            self.events.append(ProcessEvent(KEEPS, process, thread, 0, path))
        elif action == REMOVES and os.path.isdir(path) and not os.path.islink(path):
            return  # Its files count by themselves, and the run may have made it.
        elif (earlier := self.files.get(path)) is None:
            try:
                found = os.lstat(path)
                self.files[path] = Touched(action, found.st_size, found.st_ctime_ns)
            except OSError:
                self.files[path] = Touched(action, -1, 0)
        elif action != earlier.action:
            self.files[path] = earlier._replace(action=REPLACES)


def main(report: str, patience: str, files: str, kept: str, *command: str) -> int:
    try:
        tracer = _Tracer(_start(list(command), bool(files or kept)), kept)
        tracer.follow(float(patience))
    except OSError as error:
        sys.exit(f"cannot watch it: {error.strerror}")
    with open(report, "w") as stream:
        stream.write(json.dumps([tracer.ended - tracer.started, tracer.stops, tracer.events, tracer.files]))
    if tracer.code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-tracer.code, signal.SIG_DFL)
        os.kill(os.getpid(), -tracer.code)
    return tracer.code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
