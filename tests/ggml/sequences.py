"""Runs a generated hybrid model through sequences that join, fork, roll back and are restored.

sequences.py MODEL OUT SNAPSHOTS [BACKEND] saves every batch's logits.
"""

import ctypes
import sys

import llama_cpp as llama
import numpy as np


class Server:
    def __init__(self, path, snapshots):
        model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
        settings = llama.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = 2
        settings.n_ctx, settings.n_ubatch, settings.n_seq_max = 256, 64, 4
        settings.n_rs_seq, settings.kv_unified = snapshots, True
        settings.type_k = settings.type_v = llama.GGML_TYPE_F32
        self.context = llama.llama_init_from_model(model, settings)
        self.memory = llama.llama_get_memory(self.context)
        self.words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.batch, self.rows = llama.llama_batch_init(64, 0, 1), []

    def length(self, sequence):
        return llama.llama_memory_seq_pos_max(self.memory, sequence) + 1

    def decode(self, counts):
        batch = self.batch
        tokens = [(s, self.length(s) + i) for s, count in counts.items() for i in range(count)]
        batch.n_tokens = len(tokens)
        for i, (sequence, position) in enumerate(tokens):
            batch.token[i], batch.pos[i] = (7 * len(self.rows) + 3 * i) % self.words, position
            batch.n_seq_id[i], batch.seq_id[i][0], batch.logits[i] = 1, sequence, True
        assert llama.llama_decode(self.context, batch) == 0
        for i in range(len(tokens)):
            logits = llama.llama_get_logits_ith(self.context, i)
            self.rows.append(np.ctypeslib.as_array(logits, (self.words,)).copy())

    def remove(self, sequence, start=-1):
        assert llama.llama_memory_seq_rm(self.memory, sequence, start, -1)

    def save(self, sequence):
        size = llama.llama_state_seq_get_size(self.context, sequence)
        saved = (ctypes.c_uint8 * size)()
        assert llama.llama_state_seq_get_data(self.context, saved, size, sequence) == size
        return saved


def main():
    path, out, snapshots, *backends = sys.argv[1:]
    library = llama.llama_cpp._lib
    library.ggml_backend_load.restype = ctypes.c_void_p
    assert all(library.ggml_backend_load(backend.encode()) for backend in backends)
    server = Server(path, int(snapshots))
    server.decode({0: 20})
    server.decode({0: 1, 1: 14})
    llama.llama_memory_seq_cp(server.memory, 0, 2, -1, -1)
    server.decode({2: 1})
    server.decode({0: 1, 1: 1, 2: 1})
    saved = server.save(1)
    llama.llama_memory_seq_cp(server.memory, 2, 3, -1, -1)
    server.decode({0: 4, 3: 4})  # with another's state between theirs
    server.decode({2: 13, 1: 13})
    if llama.llama_n_rs_seq(server.context) > 0:
        server.decode({1: 4, 2: 4})
        server.remove(1, server.length(1) - 3)
        server.remove(2, server.length(2) - 1)
        server.decode({1: 3, 2: 3})
        server.remove(2, server.length(2) - 2)
        server.decode({2: 1})
    server.remove(0)
    assert llama.llama_state_seq_set_data(server.context, saved, len(saved), 0) == len(saved)
    server.remove(3)
    server.decode({0: 2, 1: 2, 2: 2, 3: 2})
    server.decode({3: 1, 0: 1})
    np.save(out, server.rows)


if __name__ == "__main__":
    main()
