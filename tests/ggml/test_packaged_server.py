"""llama-server as a package has it. slow/ has the other packages, and a checkout's server."""

from launcher import COMMAND, Launcher, assert_declarations_hold, build_decode, conda_package
from server import assert_serves
from tiny_model import write_model


def test_conda_forges_llama_cpp(tmp_path):
    """It has a BLAS device, which would take the prompt's products, and LLVM's OpenMP."""
    prefix = conda_package("llama.cpp=9222", "llama.cpp=*=cpu*")
    launcher = Launcher()
    write_model(tmp_path / "model.gguf")
    program = build_decode(tmp_path, prefix / "lib", prefix / "include")
    assert_declarations_hold(prefix / "include", private=False)
    launcher.decode(program, tmp_path / "model.gguf")
    assert_serves([COMMAND, prefix / "bin/llama-server"], tmp_path)
