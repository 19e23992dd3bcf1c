"""On Windows there is nothing to launch: one variable loads the backend."""

from pathlib import PureWindowsPath


def instructions(backend: str) -> str:
    """What to type in each of Windows' shells, to load the backend at that path."""
    path = PureWindowsPath(backend)
    # llama.cpp reads its variable in the system's code page, but Windows searches PATH in Unicode.
    folder, name = ("", backend) if backend.isascii() else (f"{path.parent};", path.name)
    cmd = [f'set "GGML_BACKEND_PATH={name}"']
    powershell = [f"$env:GGML_BACKEND_PATH = {_quoted(name)}"]
    if folder:
        cmd.append(f'set "PATH={folder}%PATH%"')
        powershell.append(f"$env:PATH = {_quoted(folder)} + $env:PATH")
    return "\n".join(["In cmd:", *cmd, "", "In PowerShell:", *powershell])


def _quoted(text: str) -> str:
    """PowerShell takes the typographic single quotes for the plain one."""
    return "'" + "".join(2 * c if c in "'\u2018\u2019\u201a\u201b" else c for c in text) + "'"
