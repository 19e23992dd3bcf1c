"""sluice-llama --check: what Sluice would do in a llama.cpp program, which is not run."""

import os
import re
import subprocess
from pathlib import Path

from . import environment, probe
from .messages import SetupError

# llama.cpp's options that bear on Sluice. Each tuple ends with the variable that sets it too.
MODELS = (
    ("-m", "--model", "LLAMA_ARG_MODEL"),
    ("-md", "--model-draft", "--spec-draft-model", "LLAMA_ARG_SPEC_DRAFT_MODEL"),
    ("-mm", "--mmproj", "LLAMA_ARG_MMPROJ"),
)
CACHES = (
    ("-ctk", "--cache-type-k", "LLAMA_ARG_CACHE_TYPE_K"),
    ("-ctv", "--cache-type-v", "LLAMA_ARG_CACHE_TYPE_V"),
    ("-ctkd", "--cache-type-k-draft", "--spec-draft-type-k", "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K"),
    ("-ctvd", "--cache-type-v-draft", "--spec-draft-type-v", "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V"),
)
FLASH_ATTENTION = ("-fa", "--flash-attn", "LLAMA_ARG_FLASH_ATTN")
# Those that name a model which is not one file here.
ELSEWHERE = re.compile(
    r"-hf[a-z]*|--hf-(repo|file).*|--spec-draft-hf|-mm?u|--(model|mmproj)-url|-dr|--docker-repo"
    r"|--models-(dir|preset)|LLAMA_ARG_(.*HF_REPO|.*_URL|DOCKER_REPO|MODELS_DIR|MODELS_PRESET)"
)


def values_of(names: tuple[str, ...], arguments: list[str]) -> list[str]:
    """All that are given, since llama-bench runs each. A long option may have _ for -."""
    following = [*arguments[1:], ""]
    given = [b for a, b in zip(arguments, following, strict=False) if a.replace("_", "-") in names]
    if "" in given and names != FLASH_ATTENTION:  # which had no value in older builds
        raise SetupError(f"{names[0]} needs a value")
    values = filter(None, given or [os.environ.get(names[-1], "")])
    return [
        part for value in values for part in ([value] if Path(value).exists() else value.split(","))
    ]


def find_libraries(program: Path) -> list[Path]:
    """ggml's, in an order that loads. The loader is asked, so that run paths count."""
    listing = subprocess.run(
        ["ldd", program], capture_output=True, text=True, errors="surrogateescape"
    ).stdout
    if missing := re.findall(r"^\s*(\S+) => not found", listing, re.MULTILINE):
        raise SetupError(
            f"{program} cannot start, with or without Sluice, because it does not find "
            f"{missing[0]}; add that library's folder to LD_LIBRARY_PATH"
        )
    # One that is found in the current folder is listed by its name alone.
    paths = re.findall(r"^\s*(?:\S+ => )?((?:.*/)?(libggml[\w-]*)\.so\S*) \(0x", listing, re.M)
    found = {name: Path(path).absolute() for path, name in paths if name != "libggml-sluice"}
    if not {"libggml", "libggml-base"} <= found.keys():
        raise SetupError(
            f"{program} does not load libggml itself; give --check the llama.cpp program that it "
            "starts"
        )
    base, registry = found.pop("libggml-base"), found.pop("libggml")
    return [base, *found.values(), registry]


def check(program: Path, arguments: list[str]) -> None:
    for name in [argument.replace("_", "-") for argument in arguments] + list(os.environ):
        if ELSEWHERE.fullmatch(name):
            raise SetupError(f"--check cannot follow {name}; name the model's file with -m")
    models = [path for names in MODELS for path in values_of(names, arguments)]
    caches = {name.lower() for names in CACHES for name in values_of(names, arguments)}
    libraries = find_libraries(program.resolve())
    facts = probe.ask(libraries, program.resolve().parent, environment.backend(), models)

    lines = {
        "program": program,
        "ggml": f"{facts['version']}, in {libraries[0].parent}",
        "CPU backend": "linked in" if facts["linked"] else "loaded at run time",
        "threads": "OpenMP's, shared with ggml" if facts["shares_openmp"] else "ggml's own",
        "backend": environment.backend(),
        "instruction set": facts["instruction_set"],
    }
    for name, value in lines.items():
        print(f"{name + ':':17}{value}")
    for model, (tensors, declined) in facts["models"].items():
        count = sum(map(len, declined.values()))
        print(f"Sluice would decline {count} of the {tensors} tensors of {model}")
        for format, names in declined.items():
            print(f"  It has no {format}: {', '.join(names)}")
    for cache in sorted(caches - set(facts["caches"])):
        print(
            f"Attention would stay on ggml with a {cache} cache; use {', '.join(facts['caches'])}"
        )
    if set(values_of(FLASH_ATTENTION, arguments)) & {"off", "disabled", "false", "0"}:
        print("Attention would stay on ggml; turn flash attention on")
