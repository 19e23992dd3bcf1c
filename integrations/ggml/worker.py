"""One llama.cpp process, with or without Sluice. It answers compare.py's requests, a line each."""

import ctypes
import json
import math
import os
import random
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import llama_cpp as llama
import numpy as np

WINDOW = 512


class Model:
    def __init__(self, path: str, threads: int) -> None:
        self.model = llama.llama_model_load_from_file(
            os.fsencode(path), llama.llama_model_default_params()
        )
        if not self.model:
            sys.exit(f"llama.cpp cannot load {path}")
        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = settings.n_ubatch = WINDOW
        settings.n_threads = settings.n_threads_batch = threads
        self.context = llama.llama_init_from_model(self.model, settings)
        self.vocabulary = llama.llama_model_get_vocab(self.model)
        self.words = llama.llama_vocab_n_tokens(self.vocabulary)
        self.batch = llama.llama_batch_init(WINDOW, 0, 1)
        self._decode([0], 0)  # the first call pays for start-up

    def _decode(self, tokens: Sequence[int], position: int, wanted: int = 1) -> None:
        """Asks for the logits of the last `wanted` tokens."""
        if position == 0:
            llama.llama_memory_clear(llama.llama_get_memory(self.context), False)
        batch = self.batch
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            batch.token[i], batch.pos[i] = token, position + i
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
            batch.logits[i] = i >= len(tokens) - wanted
        if llama.llama_decode(self.context, batch) != 0:
            sys.exit("llama_decode failed")
        llama.llama_synchronize(self.context)

    def _tokenize(self, text: str) -> list[int]:
        data = text.encode()
        tokens = (llama.llama_token * (len(data) + 2))()
        count = llama.llama_tokenize(
            self.vocabulary, data, len(data), tokens, len(tokens), True, False
        )
        return list(tokens[:count])

    def prompt_rate(self) -> float:
        began = time.perf_counter()
        self._decode(random.Random(0).choices(range(self.words), k=WINDOW), 0)
        return WINDOW / (time.perf_counter() - began)

    def generation_rate(self, tokens: int) -> float:
        began = time.perf_counter()
        for position in range(tokens):
            self._decode([position % self.words], position)
        return tokens / (time.perf_counter() - began)

    def perplexity(self, windows: int) -> float:
        """On Python's language reference, over each window's second half, as llama-perplexity."""
        text = "\n".join(topics[name] for name in sorted(topics))
        tokens = self._tokenize(text[: windows * WINDOW * 12])
        losses = []
        for start in range(0, windows * WINDOW, WINDOW):
            self._decode(tokens[start : start + WINDOW], 0, WINDOW // 2)
            for i in range(WINDOW // 2, WINDOW):
                row = llama.llama_get_logits_ith(self.context, i)
                logits = np.ctypeslib.as_array(row, (self.words,)).astype(np.float64)
                logits -= logits.max()
                losses.append(math.log(np.exp(logits).sum()) - logits[tokens[start + i + 1]])
        return math.exp(sum(losses) / len(losses))

    def peak_mib(self) -> float:
        """getrusage would count the parent's peak too."""
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    def features(self) -> str:
        return str(llama.llama_print_system_info().decode())


def main() -> None:
    path, threads, *backend = sys.argv[1:]
    library: Any = llama.llama_cpp._lib
    library.ggml_backend_load.restype = ctypes.c_void_p
    if backend and not library.ggml_backend_load(os.fsencode(backend[0])):
        sys.exit(f"ggml cannot load {backend[0]}")
    llama.llama_backend_init()
    model = Model(path, int(threads))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(model, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
