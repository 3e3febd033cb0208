"""HTML pages that need nothing but themselves, and writing them without losing anybody's file."""

from pathlib import Path
from typing import Final

from regalloc_ml.report.tables import escaped
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.files import atomic_write

# Near the start of every page and picture, so that a later run knows that it may replace the file.
SIGNATURE: Final = "Made by regalloc-ml"
_SIGNATURE_WITHIN: Final = 1024

# Every rule is under one class, so that a notebook's own styles are left alone.
_STYLE: Final = """
.regalloc-ml{font:14px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;
  max-width:1280px;margin:auto;padding:4px 16px}
.regalloc-ml h1{font-size:22px;margin:12px 0 4px;overflow-wrap:anywhere}
.regalloc-ml h2{font-size:18px;margin:28px 0 8px;border-bottom:1px solid #d5dae1}
.regalloc-ml h4{font-size:14px;margin:16px 0 4px}
.regalloc-ml p{margin:6px 0;max-width:110ch}
.regalloc-ml svg,.regalloc-ml img{max-width:100%;height:auto;display:block;margin:10px 0}
.regalloc-ml table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums;
  margin:0 0 8px;color:inherit}
.regalloc-ml th,.regalloc-ml td{padding:2px 9px;vertical-align:top;border-bottom:1px solid #e8ebef}
.regalloc-ml th{border-bottom-color:#8b95a3}
.regalloc-ml th,.regalloc-ml td{text-align:right;white-space:nowrap}
.regalloc-ml .words{text-align:left}
.regalloc-ml .words:last-child,.regalloc-ml .code td{white-space:normal}
.regalloc-ml tr.marked{background:#fff3cd}
.regalloc-ml details{margin:2px 0;overflow-x:auto}
.regalloc-ml details>:not(summary){margin-left:18px}
.regalloc-ml summary{cursor:pointer}
.regalloc-ml .code{table-layout:fixed;width:calc(100% - 18px);font:12px/1.35 ui-monospace,monospace}
.regalloc-ml .code td,.regalloc-ml .code th{text-align:left;border:0;padding:0 6px;overflow-wrap:anywhere}
.regalloc-ml .code .block{background:#e8ebef;font-weight:600}
.regalloc-ml .code i{color:#66707e}
.regalloc-ml .spill{background:#d9e7fb}.regalloc-ml .reload{background:#fbdcd7}
.regalloc-ml .copy{background:#eadff5}.regalloc-ml .remat{background:#d9f0dd}
"""


def fragment(body: str) -> str:
    """For a notebook."""
    return f'<style>{_STYLE}</style><div class="regalloc-ml">{body}</div>'


def page(title: str, body: str) -> str:
    # The policy makes a browser refuse scripts and the network, whatever the names in the page are.
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    return (
        f'<!DOCTYPE html>\n<!-- {SIGNATURE} -->\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f'<meta name="viewport" content="width=device-width"><title>{escaped(title)}</title></head>\n'
        f"<body>{fragment(body)}</body></html>\n"
    )


def details(summary: str, body: str, is_open: bool = False) -> str:
    return f"<details{' open' if is_open else ''}><summary>{escaped(summary)}</summary>{body}</details>"


def check_replaceable(path: Path) -> None:
    """Only an earlier page or picture of ours is replaced."""
    if not path.parent.is_dir():
        raise RegallocError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_file():
        with path.open("rb") as stream:
            start = stream.read(_SIGNATURE_WITHIN)
        if not start or SIGNATURE.encode() in start:
            return
    if path.exists():
        raise RegallocError(f"{path} exists and regalloc-ml did not make it, so it is not replaced")


def write_output(path: Path, content: bytes) -> None:
    try:
        check_replaceable(path)
        with atomic_write(path) as stream:
            stream.write(content)
    except OSError as error:
        raise RegallocError(f"cannot write {path}: {error.strerror}") from error
