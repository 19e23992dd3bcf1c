"""sdpa.py THREADS QUERIES KEYS HEADS KEY_HEADS SIZE: for sluice_bench_attention.

Prints the best time in seconds of scaled_dot_product_attention, and the settings that gave it.
"""

import itertools
import math
import sys
import time

import torch
import torch.nn.functional as F

# The caches take turns, and together far exceed any L3.
POOL_BYTES = 768 << 20
SECONDS = 0.5


def best_time(q: torch.Tensor, caches: torch.Tensor) -> float:
    best, spent = math.inf, 0.0
    for calls, (k, v) in enumerate(itertools.cycle(caches), 1):
        start = time.perf_counter()
        F.scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] != k.shape[1])
        seconds = time.perf_counter() - start
        best, spent = min(best, seconds), spent + seconds
        if spent > SECONDS and (calls > 1 or spent > 4 * SECONDS):
            break
    return best


def main() -> None:
    threads, queries, keys, heads, key_heads, size = map(int, sys.argv[1:])
    torch.set_num_threads(threads)
    times = {}
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        cache = torch.randn(1, 2, 1, key_heads, keys, size).to(dtype)
        caches = cache.repeat(max(2, POOL_BYTES // cache.nbytes), 1, 1, 1, 1, 1)
        q = torch.randn(1, heads, queries, size).to(dtype)
        name = str(dtype).removeprefix("torch.")
        times[f"{name}, enable_gqa"] = best_time(q, caches)
        # Without a mask, a group's heads can pass for more queries of one head.
        times[f"{name}, groups as queries"] = best_time(q.view(1, key_heads, -1, size), caches)
    settings = min(times, key=times.__getitem__)
    print(times[settings], settings)


if __name__ == "__main__":
    with torch.inference_mode():
        main()
