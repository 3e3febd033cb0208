"""How every table, page and message writes a number or a name."""

from typing import Final

MISSING: Final = "-"
# Those of a float32.
ALL_DIGITS: Final = 7


def format_score(score: float | None) -> str:
    return MISSING if score is None else f"{score:,.1f}" if score < 1e6 else f"{score:.3e}"


def format_change(change: float | None, low: float | None = None, high: float | None = None) -> str:
    """A relative change, with its interval if it has one."""
    interval = "" if low is None or high is None else f" [{100 * low:+.2f}, {100 * high:+.2f}]"
    return MISSING if change is None else f"{change:+.2%}{interval}"


def format_share(share: float) -> str:
    return f"{share:.1%}"


def format_feature(value: float, digits: int = 4) -> str:
    """An integer in full, and a float to so many significant digits."""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def format_frequency(frequency: float) -> str:
    """Short, from 0.001 to 18e18."""
    # The unit follows the rounded number, or 999,999 would be `1e+03k`.
    rounded = float(f"{frequency:.3g}")
    if rounded >= 1e12 or 0 < frequency < 0.001:
        return f"{frequency:.0e}"
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if frequency >= 1e4 and rounded >= unit:
            return f"{rounded / unit:g}{suffix}"
    return f"{frequency:.0f}" if frequency >= 10 else f"{frequency:.2g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it leaves `LLVM` as it is."""
    return text[:1].upper() + text[1:]


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}..."


def path_end(path: str, length: int) -> str:
    """Of a long path, the end says the most."""
    return path if len(path) <= length else f"...{path[-length:]}"


def printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)[1:-1]
