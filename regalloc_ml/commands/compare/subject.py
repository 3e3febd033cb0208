"""What a comparison is about: the compilers, their flags and the corpus."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple, Self

from regalloc_ml.commands.report.formats import counted

# The others, such as -I and -D, differ from file to file and do not steer the code generator.
_STEERING: Final = ("-O", "-m", "-f", "-g", "--target", "-target", "-relocation-model", "-code-model")
_SHOWN: Final = 4


class Subject(NamedTuple):
    """`corpus` is a hash of the functions, wherever their traces lie."""

    compilers: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    corpus: str = ""

    @classmethod
    def of(cls, headers: Iterable[Mapping[str, Any]], identities: Iterable[bytes]) -> Self:
        compilers, targets, flags = set(), set(), set()
        for header in headers:
            targets.add(str(header.get("target") or ""))
            match header.get("origin"):
                case {"compiler": compiler, "llvm_version": version, "flags": list(own)}:
                    compilers.add(f"{compiler} {version}")
                    flags.add(" ".join(flag for flag in map(str, own) if flag.startswith(_STEERING)))
        corpus = hashlib.sha256(b"".join(sorted(set(identities)))).hexdigest()[:12]
        return cls(_in_order(compilers), _in_order(targets), _in_order(flags), corpus)

    def describe(self, functions: int, projects: int) -> str:
        facts = {"Compiler": self.compilers, "Target": self.targets, "Flags": self.flags}
        named = "".join(f"{label}: {_some(values)}. " for label, values in facts.items() if values)
        size = f"{counted(functions, 'function')} in {counted(projects, 'project')}"
        return f"{named}Corpus: {size}" + (f", fingerprint {self.corpus}." if self.corpus else ".")


def _in_order(values: set[str]) -> tuple[str, ...]:
    return tuple(sorted(filter(None, values)))


def _some(values: tuple[str, ...]) -> str:
    return "; ".join(values[:_SHOWN]) + (f"; and {len(values) - _SHOWN} more" if len(values) > _SHOWN else "")
