"""Downloading from an index of our own, and unpacking."""

import base64
import hashlib
import http.server
import io
import json
import tarfile
import threading
import traceback

import pytest

from regalloc_ml import RegallocError
from regalloc_ml.commands.corpus import package_index
from regalloc_ml.commands.corpus.manifest import Package
from regalloc_ml.commands.corpus.packages import download, unpack
from regalloc_ml.support.reporter import Reporter

CONTENT = b"the archive"
PACKAGE = Package("1.0", hashlib.sha256(CONTENT).hexdigest(), "tiny")
PAGE, FILE = "/simple/tiny/", "/tiny-1.0.tar.gz"
LOGIN = "Basic " + base64.b64encode(b"me:hidden/word").decode()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        """A path has a list of answers, whose last one repeats. None closes the connection."""
        self.server.logins.append(self.headers["Authorization"])
        answers = self.server.answers.get(self.path.partition("?")[0], [(404, b"", {})])
        if answer := answers.pop(0) if len(answers) > 1 else answers[0]:
            status, body, headers = answer
            self.send_response(status)
            for name, value in {"Content-Type": "text/html", "Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def page(*links, version="1.0"):
    anchors = (f'<a href="{link}">{link.split("/")[-1].split("#")[0].split("?")[0]}</a>' for link in links)
    return 200, f'<meta name="pypi:repository-version" content="{version}">{"".join(anchors)}'.encode(), {}


def json_page(version):
    files = [{"filename": FILE[1:], "url": FILE, "hashes": {}}]
    body = json.dumps({"meta": {"api-version": version}, "name": "tiny", "files": files})
    return 200, body.encode(), {"Content-Type": "application/vnd.pypi.simple.v1+json"}


@pytest.fixture
def index(monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.logins, server.pauses = (
            {PAGE: [page(FILE)], FILE: [(200, CONTENT, {})]},
            [],
            [],
        )
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hidden%2Fword@127.0.0.1:{server.server_port}/simple")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
        monkeypatch.setattr(package_index, "sleep", server.pauses.append)
        yield server
        server.shutdown()


def downloaded(folder):
    notes = []
    try:
        return download(PACKAGE, folder, Reporter(notes.append)).read_bytes()
    except RegallocError as error:
        notes += traceback.format_exception(error)
        assert not list(folder.iterdir())
        raise
    finally:
        assert "hidden" not in "".join(notes)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "answer",
    [
        page("/tiny-0.9.tar.gz", "/tiny-1.0-py3-none-any.whl", "/tiny-1.0.zip", FILE),
        page(f"{FILE}#md5=0123"),
        page(f"/tiny-1.0.zip#sha256={'0' * 64}", f"{FILE}#sha256={PACKAGE.sha256.upper()}"),
        page(FILE, version="1.99"),
        json_page("1.99"),
    ],
    ids=["no digest", "md5", "sha256", "newer", "newer JSON"],
)
def test_the_pinned_file_is_found_with_or_without_a_digest(index, tmp_path, answer):
    index.answers |= {PAGE: [answer], "/tiny-1.0.zip": [(200, b"another", {})]}
    assert downloaded(tmp_path) == CONTENT


def test_a_failure_that_passes_is_tried_again(index, tmp_path):
    index.answers[PAGE][:0] = [(503, b"", {}), None, (429, b"", {"Retry-After": 7})]
    index.answers[FILE] = [
        (502, b"", {}),
        (200, b"the", {"Content-Length": 11}),
        (200, CONTENT, {"Content-Encoding": "gzip"}),
    ]
    assert downloaded(tmp_path) == CONTENT and index.pauses == [0.5, 1, 7, 0.5, 1]


@pytest.mark.parametrize(("host", "login"), [("127.0.0.1", LOGIN), ("localhost", None)])
def test_the_password_goes_only_to_the_mirror(index, tmp_path, host, login):
    index.answers[PAGE] = [page(f"http://{host}:{index.server_port}{FILE}")]
    assert downloaded(tmp_path) == CONTENT and index.logins == [LOGIN, login]


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ({PAGE: [(503, b"", {})]}, "503 Service Unavailable, in the last of 6 attempts"),
        ({PAGE: [(401, b"", {})]}, "401 Unauthorized$"),
        ({PAGE: [(404, b"", {})]}, "no such project"),
        ({PAGE: [None]}, "connection broke"),
        ({PAGE: [(302, b"", {"Location": PAGE})]}, "TooManyRedirects"),
        ({PAGE: [page(FILE, version="2.0")]}, "the index has version 2.0"),
        ({PAGE: [json_page("2.0")]}, "the index has version 2.0"),
        ({PAGE: [page(FILE, version="new")]}, "not that of a simple index"),
        ({PAGE: [(200, b"{", json_page("1.0")[2])]}, "not that of a simple index"),
        ({PAGE: [(200, b"{}", {"Content-Type": "application/vnd.pypi.simple.v2+json"})]}, "simple.v2"),
        ({PAGE: [page("/tiny-0.9.tar.gz")]}, "no file with the pinned SHA-256"),
        ({PAGE: [page(f"{FILE}?token=hidden")], FILE: [(403, b"", {})]}, "403 Forbidden"),
        ({FILE: [(200, b"another", {})]}, "does not have the pinned SHA-256"),
    ],
)
def test_a_failure_is_named_without_the_password(index, tmp_path, answers, cause):
    index.answers |= answers
    with pytest.raises(RegallocError, match=f"cannot download tiny 1.0 from 127.0.0.1:.*{cause}"):
        downloaded(tmp_path)


@pytest.mark.parametrize(
    "start",
    ["me:hidden@", "ftp://me:hidden@", "http://me:hidden/word@", "http://me:hidden#@", "http://me:[hidden@"],
)
def test_a_bad_address_is_not_quoted(index, tmp_path, monkeypatch, start):
    monkeypatch.setenv("PIP_INDEX_URL", f"{start}127.0.0.1:{index.server_port}/simple")
    with pytest.raises(RegallocError, match="PIP_INDEX_URL is no http"):
        downloaded(tmp_path)


def write_archive(path, *members):
    """Each member is a file's name, or a name, a type and a link's target."""
    with tarfile.open(path, "w:gz") as archive:
        for member in members:
            name, kind, target = (member, tarfile.REGTYPE, "") if isinstance(member, str) else member
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.mode = kind, target, 0o6777
            info.size = len(CONTENT) * info.isfile()
            archive.addfile(info, io.BytesIO(CONTENT))
    return path


def test_files_and_links_are_unpacked(tmp_path):
    links = ("top/soft", tarfile.SYMTYPE, "deep/file"), ("top/hard", tarfile.LNKTYPE, "top/deep/file")
    unpack(write_archive(tmp_path / "archive", "./top/deep/file", *links), tmp_path / "out")
    assert [(tmp_path / "out" / name).read_bytes() for name in ("deep/file", "soft", "hard")] == [CONTENT] * 3
    assert (tmp_path / "out/deep/file").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize(
    "members",
    [
        ["top/../../escaped"],
        ["HERE/escaped"],
        [("top/link", tarfile.SYMTYPE, "../.."), "top/link/escaped"],
        [("top/link", tarfile.SYMTYPE, "HERE"), ("top/link/escaped", tarfile.SYMTYPE, "x")],
        [("top/link", tarfile.SYMTYPE, "HERE/escaped"), "top/link"],
        [("top/a", tarfile.SYMTYPE, "b/.."), ("top/b", tarfile.SYMTYPE, ".")],
        [("top/link", tarfile.LNKTYPE, "../archive")],
        [("top", tarfile.SYMTYPE, "HERE")],
        [("top/pipe", tarfile.FIFOTYPE, "")],
        ["one/file", "two/file"],
        [],
    ],
)
def test_an_archive_stays_in_its_one_folder(tmp_path, members):
    def placed(text):
        return text.replace("HERE", str(tmp_path))

    members = [placed(each) if isinstance(each, str) else (*each[:2], placed(each[2])) for each in members]
    with pytest.raises(RegallocError, match="cannot be unpacked"):
        unpack(write_archive(tmp_path / "archive", *members), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["archive"]


def test_an_archive_that_is_cut_short_is_named(tmp_path):
    path = write_archive(tmp_path / "archive", *(f"top/{number}" for number in range(500)))
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(RegallocError, match="archive cannot be unpacked"):
        unpack(path, tmp_path / "out")
