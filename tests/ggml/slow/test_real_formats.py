"""GPT-2 in the formats that people choose when memory is short, as llama-quantize makes them.

Its width is 768. SmolLM2's is no multiple of 256, so llama-quantize would give it other formats.
"""

import subprocess
from pydoc_data.topics import topics

import gguf
import pytest
import transformers
from host import BACKEND, PROGRAMS, ROOT, compare, models

FOLDER = ROOT / "build/llama/models"
LAYERS, WINDOWS = 12, 8


def run(program, *arguments):
    result = subprocess.run([PROGRAMS / program, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    def write(path):
        # Saving it again drops the causal masks in its file, which llama.cpp's converter refuses.
        files = tmp_path_factory.mktemp("gpt2")
        for kind in transformers.AutoModelForCausalLM, transformers.AutoTokenizer:
            kind.from_pretrained("openai-community/gpt2").save_pretrained(files)
        models.convert(ROOT / "build/llama/source", files, path)

    return models.kept(FOLDER / "gpt2-F16.gguf", write)


@pytest.fixture(scope="module")
def importance(halves, tmp_path_factory):
    """IQ3_XXS needs an importance matrix. This one is from other text than the perplexity."""
    folder = tmp_path_factory.mktemp("importance")
    text, matrix = folder / "text.txt", folder / "importance.gguf"
    text.write_text(topics["typesseq"] + topics["types"], encoding="utf-8")
    run("llama-imatrix", "-m", halves, "-f", text, "-o", matrix, "-c", "512", "--chunks", "4")
    return matrix


@pytest.mark.parametrize("format", ["IQ4_XS", "Q3_K_M", "Q2_K", "IQ3_XXS"])
def test_no_product_is_declined_and_perplexity_holds(halves, importance, format):
    # The output layer's inputs have huge outliers. Rounding them in blocks of 256, as stock does,
    # costs a tenth of the perplexity or more, which would hide any fault in the other layers.
    options = "--imatrix", importance, "--token-embedding-type", "f16"
    model = models.kept(
        FOLDER / f"gpt2-{format}-with-f16-embeddings.gguf",
        lambda path: run("llama-quantize", *options, halves, path, format),
    )
    types = {tensor.tensor_type.name for tensor in gguf.GGUFReader(model).tensors}
    assert format.removesuffix("_M") in types

    result = compare.compare(model, BACKEND, threads=2, rounds=0, windows=WINDOWS)
    print(format, sorted(types), *compare.cells(result, "perplexity"))
    assert "MUL_MAT" not in result.declined
    assert result.fused == LAYERS * (1 + WINDOWS)  # one call warms up
    assert result.drift(0.01) <= 0.01, result.figures
