"""Fetch a pinned file from Python's package index, or from the mirror that PIP_INDEX_URL names.

A mirror's address may hold a password, and a link a token. So no message here quotes an address or a library's error.
"""

import contextlib
import functools
import hashlib
import http.client
import itertools
import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from time import sleep
from typing import Final, TypeVar
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import pypi_simple
import requests
import urllib3
from packaging.utils import canonicalize_version

from regalloc_ml.commands.corpus.manifest import Package
from regalloc_ml.support.errors import RegallocError
from regalloc_ml.support.reporter import Reporter

# Before each further attempt, unless the server asks for longer.
_PAUSES_SECONDS: Final = (0.5, 1.0, 2.0, 4.0, 8.0)

_LONGEST_PAUSE_SECONDS: Final = 60
_TIMEOUT_SECONDS: Final = 60
_PASSING_STATUSES: Final = (408, 429, 500, 502, 503, 504, *range(520, 528))
_PASSING_ERRORS: Final = (
    *(TimeoutError, ConnectionResetError, ConnectionAbortedError, BrokenPipeError),
    *(urllib3.exceptions.ProtocolError, urllib3.exceptions.ReadTimeoutError),
)
_ERRORS: Final = (
    *(requests.RequestException, urllib3.exceptions.HTTPError, ValueError),
    *(pypi_simple.NoSuchProjectError, pypi_simple.UnsupportedRepoVersionError),
)

_Result = TypeVar("_Result")


def fetch(package: Package, path: Path, reporter: Reporter) -> None:
    """On success, `path` has the pinned SHA-256."""
    index = _index()
    name = f"{package.name} {package.version} from {index.netloc.rpartition('@')[2]}"

    def persist(step: Callable[[], _Result]) -> _Result:
        pauses = iter(_PAUSES_SECONDS)
        for attempts in itertools.count(1):
            try:
                return step()
            except _ERRORS as error:
                if not _may_pass(error) or (pause := next(pauses, None)) is None:
                    after = f", in the last of {attempts} attempts" * (attempts > 1)
                    raise RegallocError(f"cannot download {name}: {_describe(error)}{after}") from None
                reporter.note(f"downloading {name}: {_describe(error)}; trying again")
                sleep(max(pause, _pause_asked(error)))
        raise AssertionError

    with requests.Session() as session, warnings.catch_warnings():
        # A newer minor version of the index only adds fields.
        warnings.simplefilter("ignore", pypi_simple.UnexpectedRepoVersionWarning)
        client = pypi_simple.PyPISimple(index.geturl(), session=session)
        page = persist(lambda: client.get_project_page(package.name, timeout=_TIMEOUT_SECONDS))
        links = [each.url for each in page.packages if _may_be(each, package)]
        for link in links:
            if persist(functools.partial(_save, session, index, link, path)) == package.sha256:
                return
    cause = "its file does not have" if links else "it has no file with"
    raise RegallocError(f"cannot download {name}: {cause} the pinned SHA-256")


def _index() -> SplitResult:
    with contextlib.suppress(ValueError):
        index = urlsplit(os.environ.get("PIP_INDEX_URL", "").strip() or pypi_simple.PYPI_SIMPLE_ENDPOINT)
        # After a bare / ? or # in a password, its first part would pass for the host or the port.
        is_cut = "@" not in index.netloc and "@" in index.query + index.fragment + index.path * bool(
            index.port
        )
        if index.scheme in ("http", "https") and index.hostname and index.port != 0 and not is_cut:
            return index
    raise RegallocError(
        "PIP_INDEX_URL is no http or https address; write a / ? # or @ in its password or path as %2F %3F %23 or %40"
    )


def _may_be(file: pypi_simple.DistributionPackage, package: Package) -> bool:
    """An index need not give digests, and then only the download tells."""
    if digest := file.digests.get("sha256"):
        return digest.lower() == package.sha256
    version = canonicalize_version(file.version or "")
    return file.package_type == "sdist" and version == canonicalize_version(package.version)


def _save(session: requests.Session, index: SplitResult, link: str, path: Path) -> str:
    """Returns the SHA-256. The mirror's password goes to the mirror alone."""
    place, login = urlsplit(link), None
    is_same_host = all(
        getattr(place, part) == getattr(index, part) for part in ("scheme", "hostname", "port")
    )
    if is_same_host and index.username and not place.username:
        login = requests.auth.HTTPBasicAuth(*map(unquote_to_bytes, (index.username, index.password or "")))
    headers = {"Accept-Encoding": "identity"}
    with session.get(link, auth=login, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        with path.open("w+b") as stream:
            # Undecoded, since some servers call a .tar.gz a tar file that they have compressed.
            shutil.copyfileobj(response.raw, stream)
            stream.seek(0)
            return hashlib.file_digest(stream, "sha256").hexdigest()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _response(error: Exception) -> requests.Response | None:
    return error.response if isinstance(error, requests.HTTPError) else None


def _may_pass(error: Exception) -> bool:
    """An unknown host or a closed port does not count, or a machine without a network would wait for every package."""
    if (response := _response(error)) is not None:
        return response.status_code in _PASSING_STATUSES
    return any(isinstance(each, _PASSING_ERRORS) for each in _causes(error))


def _pause_asked(error: Exception) -> int:
    asked = "" if (response := _response(error)) is None else response.headers.get("Retry-After", "")
    return min(int(asked), _LONGEST_PAUSE_SECONDS) if asked.isdecimal() else 0


def _describe(error: Exception) -> str:
    if (response := _response(error)) is not None:
        return (
            f"it answers {response.status_code} {http.client.responses.get(response.status_code, '')}".strip()
        )
    if isinstance(error, pypi_simple.NoSuchProjectError):
        return "it answers 404 Not Found, so it has no such project"
    if isinstance(error, pypi_simple.UnsupportedRepoVersionError):
        return f"the index has version {error.declared_version}, and regalloc-ml reads version 1"
    if isinstance(error, pypi_simple.UnsupportedContentTypeError):
        return f"its page is {error.content_type}, and regalloc-ml reads version 1 of the simple index"
    if reasons := [each.strerror for each in _causes(error) if isinstance(each, OSError) and each.strerror]:
        return reasons[-1]
    if _may_pass(error):
        return "the connection broke or timed out"
    if isinstance(error, ValueError):
        return "its page, or a link on it, is not that of a simple index of version 1"
    return f"the request failed ({type(error).__name__})"
