"""Loading, decoding and LoRA steps of Llama models with random weights, beside transformers."""

import argparse
import concurrent.futures
import itertools
import json
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import xtensor as xt
from examples import finetune, llama
from xtensor import nn

KEYS = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
KEYS += "num_key_value_heads", "vocab_size", "tie_word_embeddings"
CONFIGS = {
    name: dict(zip(KEYS, sizes, strict=True), model_type="llama", rms_norm_eps=1e-5)
    for name, sizes in {
        "135M": (576, 1536, 30, 9, 3, 49152, True),
        "7B": (4096, 11008, 32, 32, 32, 32000, False),
    }.items()
}
PROMPT, TOKENS, RANK = list(range(100)), 32, 8


def timed(call, count=1):
    """The median seconds of a call that waits for its result."""
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def host_peak():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def ours(size, dtype, device):
    model = nn.skip_init(llama.Llama, CONFIGS[size], dtype=getattr(xt, dtype), device=device)
    for x in model.parameters().values():
        for rows in range(0, len(x) * (x.ndim == 2), 4096):
            part = x[rows : rows + 4096]
            part[...] = xt.random.normal(part.shape, std=0.02, dtype=x.dtype, device=device)
    return model.freeze()


def theirs(size, dtype, device):
    import torch
    import transformers

    with torch.device(device):
        config = transformers.LlamaConfig(**CONFIGS[size])
        return transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))


def decode(size, dtype, device, in_bytes=False):
    model = ours(size, dtype, device)
    for path in list(model.modules()) if in_bytes else ():
        if isinstance(layer := model.get_submodule(path), nn.Dense):
            model.set_submodule(path, nn.Int8Dense(layer))
    caches = model.caches(2048)

    def start(prompt):
        tokens = llama.generate(model, caches, prompt, temperature=0)
        next(tokens)
        return tokens

    first, other = timed(lambda: start(PROMPT)), timed(lambda: start(PROMPT[:77]))
    again, tokens = timed(lambda: start(PROMPT[:77]), 3), start(PROMPT)
    step = timed(lambda: list(itertools.islice(tokens, TOKENS)), 3) / TOKENS
    read = sum(x.nbytes for x in model.state().values())
    read -= model.embed_tokens.weight.nbytes * (model.lm_head is not None)
    block = xt.ones(1 << 28, dtype=xt.float32, device=device)
    copying = timed(lambda: ([block.copy() for _ in range(2)], xt.synchronize(device)), 5) / 2
    return (
        f"{1 / step:.1f} tokens/s, {read / step / 1e9:.0f} GB/s of a copy's "
        f"{2 * block.nbytes / copying / 1e9:.0f}; first prompt {first:.2f} s, "
        f"one of a new length {other:.3f} s, and again {again:.3f} s"
    )


def decode_theirs(size, dtype, device):
    import torch

    model, prompt = theirs(size, dtype, device).eval(), torch.tensor([PROMPT], device=device)

    def generate(count):
        model.generate(prompt, do_sample=False, min_new_tokens=count, max_new_tokens=count).tolist()

    generate(2)
    seconds = timed(lambda: generate(TOKENS + 1), 3) - timed(lambda: generate(1), 3)
    return f"{TOKENS / seconds:.1f} tokens/s"


def passages(device):
    return np.random.default_rng(0).integers(0, 32000, (2, 129) if device == "cpu" else (8, 513))


def tune(size, dtype, device):
    before, model = host_peak(), ours(size, dtype, device)
    llama.add_adapters(model, RANK)
    opt, tokens = nn.optim.AdamW(model), xt.asarray(passages(device), device=device)
    first = timed(lambda: float(finetune.step(model, opt, tokens)))
    xt.release_memory(device)
    seconds = timed(lambda: float(finetune.step(model, opt, tokens)), 5)
    peak = host_peak() - before if device == "cpu" else xt.memory_info(device).reserved
    return f"{seconds * 1e3:.1f} ms, {peak / 2**30:.2f} GiB; first step {first:.1f} s"


def tune_theirs(size, dtype, device):
    import torch
    from transformers import LlamaForCausalLM  # noqa: F401  (its import is not the step's memory)

    before, learned = host_peak(), []
    model = theirs(size, dtype, device).requires_grad_(False)
    for path, layer in model.named_modules():
        if ".self_attn." in path:
            a = (torch.randn(layer.in_features, RANK, device=device) * 0.02).requires_grad_()
            b = torch.zeros(RANK, layer.out_features, device=device, requires_grad=True)
            layer.register_forward_hook(
                lambda _, x, y, a=a, b=b: y + (x[0] @ a.to(y.dtype) * 2) @ b.to(y.dtype)
            )
            learned += a, b
    opt, tokens = (
        torch.optim.AdamW(learned, fused=True),
        torch.tensor(passages(device), device=device),
    )

    def step():
        logits = model(tokens[:, :-1], use_cache=False).logits.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, tokens[:, 1:].flatten())
        del logits
        opt.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(learned, 1.0)
        opt.step()
        return loss.item()

    step()
    seconds = timed(step, 5)
    peak = host_peak() - before if device == "cpu" else torch.cuda.max_memory_reserved()
    return f"{seconds * 1e3:.1f} ms, {peak / 2**30:.2f} GiB"


def write_model(folder):
    model = ours("135M", "bfloat16", "cpu")
    weights = {name: x.T if "_proj" in name else x for name, x in model.state().items()}
    before = host_peak()
    seconds = timed(lambda: xt.save(folder / "model.safetensors", weights))
    (folder / "config.json").write_text(json.dumps(CONFIGS["135M"]))
    return f"{seconds:.2f} s, {(host_peak() - before) / 2**20:.0f} MiB beyond the model"


def load_model(folder, device):
    xt.ones(1, device=device)
    before, size = host_peak(), (folder / "model.safetensors").stat().st_size
    seconds = timed(lambda: llama.load(folder, dtype=xt.bfloat16, device=device))
    return f"{seconds:.2f} s, host memory {(host_peak() - before) / size:.2f} times the file"


def rows(device, folder):
    size, dtype = ("135M", "float32") if device == "cpu" else ("7B", "bfloat16")
    yield "save", write_model, folder
    yield "load", load_model, folder, device
    yield f"decode {size} {dtype}", decode, size, dtype, device
    if device == "cpu":
        yield f"decode {size} bfloat16", decode, size, "bfloat16", device
    yield f"decode {size} int8", decode, size, dtype, device, True
    yield f"LoRA step 135M {dtype}", tune, "135M", dtype, device
    if device in ("cpu", "cuda"):
        yield f"decode {size} {dtype}, transformers", decode_theirs, size, dtype, device
        yield f"LoRA step 135M {dtype}, transformers", tune_theirs, "135M", dtype, device


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="", help="a part of the rows' names")
    options, spawn = parser.parse_args(), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        for name, *call in rows(options.device, Path(folder)):
            if options.only in name or (name == "save" and options.only == "load"):
                with concurrent.futures.ProcessPoolExecutor(1, spawn) as alone:
                    print(f"{name:44}{alone.submit(*call).result()}", flush=True)


if __name__ == "__main__":
    main()
