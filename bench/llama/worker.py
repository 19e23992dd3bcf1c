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

WINDOW = 512  # tokens in one call
CACHES = {"f16": llama.GGML_TYPE_F16, "q8_0": llama.GGML_TYPE_Q8_0}


class Model:
    def __init__(self, path: str, threads: int, repack: bool = True) -> None:
        settings = llama.llama_model_default_params()
        settings.use_extra_bufts = repack
        model = llama.llama_model_load_from_file(os.fsencode(path), settings)
        if not model:
            sys.exit(f"llama.cpp cannot load {path}")
        self.model, self.threads = model, threads
        self.vocabulary = llama.llama_model_get_vocab(self.model)
        self.words = llama.llama_vocab_n_tokens(self.vocabulary)
        self.batch = llama.llama_batch_init(WINDOW, 0, 1)
        self.random = random.Random(0)
        self.context: Any = None
        if not self.new_context(WINDOW, "f16"):
            sys.exit(f"llama.cpp cannot make a context for {path}")

    def new_context(self, tokens: int, cache: str) -> bool:
        """Returns whether llama.cpp has such a cache for this model."""
        settings = llama.llama_context_default_params()
        settings.n_ctx = tokens
        settings.n_batch = settings.n_ubatch = WINDOW
        settings.n_threads = settings.n_threads_batch = self.threads
        settings.type_k = settings.type_v = CACHES[cache]
        context = llama.llama_init_from_model(self.model, settings)
        if not context:
            return False
        if self.context:
            llama.llama_free(self.context)
        self.context = context
        self._decode([0], 0)  # the first call pays for start-up
        return True

    def trained_tokens(self) -> int:
        return int(llama.llama_model_n_ctx_train(self.model))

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

    def _random_tokens(self, position: int) -> list[int]:
        return random.Random(position).choices(range(self.words), k=WINDOW)

    def save_context(self, path: str, depth: int) -> None:
        """Reads `depth` random tokens, and saves the cache, so that no other worker has to."""
        for position in range(0, depth, WINDOW):
            self._decode(self._random_tokens(position)[: depth - position], position)
        none = (llama.llama_token * 0)()
        if not llama.llama_state_seq_save_file(self.context, os.fsencode(path), 0, none, 0):
            sys.exit(f"llama.cpp cannot save {path}")

    def _restore(self, saved: str | None) -> int:
        """Returns the position of the next token."""
        if saved is None:
            return 0
        memory = llama.llama_get_memory(self.context)
        llama.llama_memory_clear(memory, False)
        none, count = (llama.llama_token * 0)(), ctypes.pointer(ctypes.c_size_t())
        if not llama.llama_state_seq_load_file(self.context, os.fsencode(saved), 0, none, 0, count):
            sys.exit(f"llama.cpp cannot restore {saved}")
        return int(llama.llama_memory_seq_pos_max(memory, 0)) + 1

    def prompt_rate(self, saved: str | None = None) -> float:
        """At the start of a context, or after a saved one."""
        start = self._restore(saved)
        began = time.perf_counter()
        self._decode(self._random_tokens(start), start)
        return WINDOW / (time.perf_counter() - began)

    def batch_rate(self, size: int, tokens: int) -> float:
        """Batches of `size`, each at the start of a context, until `tokens` have been read."""
        batches = [self.random.choices(range(self.words), k=size) for _ in range(tokens // size)]
        began = time.perf_counter()
        for batch in batches:
            self._decode(batch, 0)
        return size * len(batches) / (time.perf_counter() - began)

    def generation_rate(self, tokens: int, saved: str | None = None) -> float:
        start = self._restore(saved)
        began = time.perf_counter()
        for position in range(start, start + tokens):
            self._decode([position % self.words], position)
        return tokens / (time.perf_counter() - began)

    def _loss(self, index: int, next_token: int) -> float:
        row = llama.llama_get_logits_ith(self.context, index)
        logits = np.ctypeslib.as_array(row, (self.words,)).astype(np.float64)
        logits -= logits.max()
        return math.log(np.exp(logits).sum()) - float(logits[next_token])

    def perplexity(self, windows: int, length: int = WINDOW) -> float:
        """On Python's language reference, over each window's second half, as llama-perplexity."""
        text = "\n".join(topics[name] for name in sorted(topics))
        tokens = self._tokenize(text[: windows * length * 12])
        losses = []
        for start in range(0, windows * length, length):
            for position in range(0, length, WINDOW):
                first = start + position
                scored = range(max(length // 2 - position, 0), WINDOW)
                self._decode(tokens[first : first + WINDOW], position, len(scored))
                losses += [self._loss(i, tokens[first + i + 1]) for i in scored]
        return math.exp(sum(losses) / len(losses))

    def peak_mib(self) -> float:
        """getrusage would count the parent's peak too."""
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    def features(self) -> str:
        return str(llama.llama_print_system_info().decode())


def main() -> None:
    path, threads, repack, *backend = sys.argv[1:]
    library: Any = llama.llama_cpp._lib
    library.ggml_backend_load.restype = ctypes.c_void_p
    if backend and not library.ggml_backend_load(os.fsencode(backend[0])):
        sys.exit(f"ggml cannot load {backend[0]}")
    llama.llama_backend_init()
    model = Model(path, int(threads), repack == "repack")
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(model, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
