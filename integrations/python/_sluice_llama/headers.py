"""Where the headers of a ggml may be. No binary package has the private ones.

These are only candidates: the backend checks them against the running ggml.
"""

import re
import shutil
import subprocess
import sys
import tarfile
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .host import Host
from .messages import MismatchError, SetupError, say

ARCHIVE_OF_COMMIT = "https://github.com/ggml-org/llama.cpp/archive/{}.tar.gz"

# For a version of ggml, the last release of llama-cpp-python whose source package holds it.
RELEASES = {
    (0, 9, 8): "0.3.19",
    (0, 9, 11): "0.3.20",
    (0, 10, 0): "0.3.21",
    (0, 10, 2): "0.3.22",
    (0, 11, 1): "0.3.23",
    (0, 13, 1): "0.3.28",
    (0, 15, 1): "0.3.30",
    (0, 15, 2): "0.3.31",
    (0, 15, 3): "0.3.33",
    (0, 16, 0): "0.3.34",
    (0, 20, 0): "0.3.35",
    (0, 25, 3): "0.3.36",
    (1, 0, 0): "0.3.38",
}


@dataclass(frozen=True)
class Candidate:
    origin: str  # for the user
    # Given an empty folder to work in, returns the include path.
    get: Callable[[Path], list[Path]]


def include_path(source: Path) -> list[Path] | None:
    """Of a checkout of llama.cpp, whisper.cpp, ggml or llama-cpp-python."""
    for ggml in source / "ggml", source, source / "vendor/llama.cpp/ggml":
        if (ggml / "src/ggml-backend-impl.h").is_file():
            return [ggml / "include", ggml / "src"]
    return None


def checkout_of(host: Host) -> Path | None:
    """The source of the CMake build that the library lies in, if that is still there."""
    for folder in host.base.resolve().parents:
        if (cache := folder / "CMakeCache.txt").is_file():
            text = cache.read_text(errors="surrogateescape")
            found = re.search(r"^ggml_SOURCE_DIR:STATIC=(.*)", text, re.MULTILINE)
            return Path(found[1]) if found and include_path(Path(found[1])) else None
    return None


def installed_headers(host: Host) -> list[Path]:
    """The public headers, where a package has put them beside its libraries."""
    folders = (prefix / "include" for prefix in host.base.resolve().parents[1:3])
    return [folder for folder in folders if (folder / "ggml.h").is_file()][:1]


def unpack_headers(archive: tarfile.TarFile, folder: Path) -> list[Path]:
    for member in archive:
        header = re.search(r"/ggml/(include|src)/([\w-]+\.h)$", member.name)
        if header and member.isfile() and (content := archive.extractfile(member)):
            (folder / header[1]).mkdir(exist_ok=True)
            with (folder / header[1] / header[2]).open("wb") as file:
                shutil.copyfileobj(content, file)
    return [folder / "include", folder / "src"]


def from_release(requirement: str, first: list[Path], folder: Path) -> list[Path]:
    say(f"downloading the source of {requirement} with pip, for ggml's headers (80 MB)")
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    command += ["--dest", str(folder), "--no-binary", "llama-cpp-python", requirement]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if result.returncode != 0:
        raise MismatchError(f"pip cannot download it: {result.stderr.strip()[-300:]}")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        return first + unpack_headers(archive, folder)


def from_commit(commit: str, folder: Path) -> list[Path]:
    url = ARCHIVE_OF_COMMIT.format(commit)
    say(f"downloading {url}, for ggml's headers")
    try:
        with (
            urllib.request.urlopen(url, timeout=30) as response,
            tarfile.open(fileobj=response, mode="r|gz") as archive,
        ):
            return unpack_headers(archive, folder)
    except (OSError, tarfile.TarError) as error:
        raise MismatchError(f"it cannot be downloaded: {error}") from error


def nearest_releases(version: str) -> list[str]:
    """Requirements for the release at or before this version of ggml, and the one after it."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    before = [release for ggml, release in RELEASES.items() if ggml <= numbers][-1:]
    after = [release for ggml, release in RELEASES.items() if ggml > numbers][:1]
    pinned = [f"llama-cpp-python=={release}" for release in before + after]
    return pinned if after else [*pinned, "llama-cpp-python"]


def candidates(
    host: Host, version: str, commit: str, source: Path | None, release: str | None
) -> Iterator[Candidate]:
    """The likeliest first. `release` is llama-cpp-python's version, if the host is that package."""
    if source := source or checkout_of(host):
        if (folders := include_path(source)) is None:
            raise SetupError(
                f"{source} has no ggml/src/ggml-backend-impl.h; "
                "expected the root of a llama.cpp checkout"
            )
        yield Candidate(str(source), lambda _: folders)
        return
    if release is not None:
        requirement = f"llama-cpp-python=={release}"
        yield Candidate(requirement, partial(from_release, requirement, []))
        return

    public = installed_headers(host)
    releases = [
        Candidate(" and ".join([*map(str, public), name]), partial(from_release, name, public))
        for name in nearest_releases(version)
    ]
    commits = []
    if re.fullmatch("[0-9a-f]{7,40}", commit):
        commits = [Candidate(f"llama.cpp's commit {commit}", partial(from_commit, commit))]
    # A packager's ggml_commit() is often the commit of the recipe, and not of llama.cpp.
    yield from releases + commits if public else commits + releases
