"""C++ symbols as their authors wrote them."""

import ctypes
import functools
from typing import Any, Final

_LONGEST_SYMBOL: Final = 1024


@functools.cache
def _runtime() -> Any:
    """The system's C++ runtime, which has a demangler; None without one."""
    for name in ("libstdc++.so.6", "libc++abi.so.1", "libc++abi.dylib"):
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        library.__cxa_demangle.restype = ctypes.c_void_p
        return library
    return None


def demangle(symbol: str) -> str:
    """A C++ symbol as its author would write it; anything else unchanged."""
    is_mangled = symbol.startswith("_Z") and symbol.isascii() and len(symbol) <= _LONGEST_SYMBOL
    if not is_mangled or _runtime() is None:
        return symbol
    address = _runtime().__cxa_demangle(symbol.encode(), None, None, None)
    if not address:
        return symbol
    text = ctypes.string_at(address).decode(errors="replace")
    _runtime().free(ctypes.c_void_p(address))
    return text
