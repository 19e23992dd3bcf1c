"""Gives a backend that has passed a trial in this ggml: from the cache, or else newly built."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import compiler, headers, probe
from .host import Host
from .messages import MismatchError, SetupError, say

LAYOUT = 1  # of the cache. It holds only what can be built again, so another layout starts empty


@dataclass(frozen=True)
class Backend:
    folder: Path
    facts: dict[str, Any]  # from probe.try_backend

    @property
    def path(self) -> Path:
        return self.folder / compiler.BACKEND

    @property
    def origin(self) -> str:
        return os.fsdecode((self.folder / "origin").read_bytes())


def digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(p).digest() for p in parts)).hexdigest()[:16]


def folder_for(host: Host, source: Path | None) -> Path:
    """The parent is a digest of where ggml and Sluice are, and the name of their contents."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    place = digest(os.fsencode(p.resolve()) for p in (host.base.parent, compiler.package()))
    ours = sorted(file for file in compiler.sources().rglob("*") if file.is_file())
    files = (host.base, host.registry, Path(compiler.__file__), *ours)
    contents = [*(file.read_bytes() for file in files), os.fsencode(source or "")]
    return root / f"sluice/llama-{LAYOUT}" / place / digest(contents)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another process, which is building the backend")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def last_line(log: str) -> str:
    return log.strip().rpartition("\n")[2]


def trial(host: Host, folder: Path, model: Path | None = None) -> Backend:
    backend = folder / compiler.BACKEND
    facts, log = probe.ask(host.libraries, folder=host.folder, backend=backend, model=model)
    if "error" in facts:
        raise SetupError(facts["error"])
    if facts:
        return Backend(folder, facts)
    refusal = log.partition("sluice: the backend is not in use: ")[2].partition("\n")[0]
    if refusal and not refusal.startswith("its headers do not match"):
        raise SetupError(refusal)  # such as a wrong SLUICE_BACKEND, which no headers would mend
    raise MismatchError(refusal.partition(";")[0] or last_line(log))


def from_cache(host: Host, folder: Path) -> Backend | None:
    files = compiler.BACKEND, compiler.PRELOAD, "origin"
    if not all((folder / name).is_file() for name in files):
        return None
    try:
        return trial(host, folder)
    except MismatchError:
        return None


def identify(host: Host) -> tuple[str, str]:
    """ggml's version and commit."""
    identity, log = probe.ask(host.libraries)
    if not identity:
        reason = last_line(log) or "it is too old to give its version; update llama.cpp"
        raise SetupError(f"cannot use {host.base}: {reason}")
    return identity["version"], identity["commit"]


def build(host: Host, source: Path | None, release: str | None, folder: Path) -> Backend:
    compiler.find_compiler()  # before any download
    version, commit = identify(host)
    say(f"building the backend for ggml {version}; this happens once")
    failures = ""
    for candidate in headers.candidates(host, version, commit, source, release):
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            scratch, out = Path(temporary), Path(temporary, "out")
            out.mkdir()
            try:
                include_path = candidate.get(scratch)
                compiler.compile_backend(host, version, commit, include_path, scratch, out)
                facts = trial(host, out).facts
            except MismatchError as error:
                failures += f"\n  {candidate.origin}: {error}"
                continue
            (out / "origin").write_bytes(os.fsencode(candidate.origin))
            return Backend(out.rename(folder), facts)
    raise SetupError(
        f"found no headers that match {host.base} (ggml {version}, commit {commit}):{failures}\n"
        "Name the source that it was built from, with --source DIR, or source= in Python. If that "
        "source has changed since, build llama.cpp again"
    )


def get_backend(host: Host, source: Path | None = None, release: str | None = None) -> Backend:
    source = source and source.resolve()
    folder = folder_for(host, source)
    for path in folder, compiler.package():
        if set(str(path)) & set(":;$"):
            raise SetupError(
                f"the dynamic loader cannot search {path}, whose name has one of : ; $ in it. "
                "Choose another place for it; the cache's is XDG_CACHE_HOME"
            )
    if backend := from_cache(host, folder):
        return backend
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.parent.with_suffix(".lock")):
        if backend := from_cache(host, folder):
            return backend
        # What is there is damaged, or for an earlier build in the same place.
        for stale in folder.parent.iterdir():
            shutil.rmtree(stale)
        return build(host, source, release, folder)
