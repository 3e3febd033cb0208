"""A symbol may hold any bytes, but LLVM's JSON cannot."""


def logged_name(symbol: str) -> str:
    """As in LLVM's logs and channels, the bytes that are not UTF-8 are replaced."""
    return symbol.encode(errors="surrogateescape").decode(errors="replace")
