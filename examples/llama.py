"""Language models of the Llama family (Touvron and others, 2023), with transformers' names."""

import math

import numpy as np

import xtensor as xt
from xtensor import io, nn

if __package__:
    from . import published
else:
    import published

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
STRETCH = 32  # a prompt is read so many tokens at a time, so one program serves every length


class Attention(nn.Module):
    def __init__(self, config, **options):
        super().__init__()
        width, size = config["hidden_size"], config["head_dim"]
        queries, keys = size * config["num_attention_heads"], size * config["num_key_value_heads"]
        bias = config.get("attention_bias", False)
        self.q_proj, self.k_proj, self.v_proj = (
            nn.Dense(width, units, bias=bias or config["model_type"] == "qwen2", **options)
            for units in (queries, keys, keys)
        )
        self.o_proj = nn.Dense(queries, width, bias=bias, **options)

    def __call__(self, x, rope, cache):
        q, k, v = (
            xt.moveaxis(project(x).reshape(*x.shape[:2], -1, rope.features), 2, 1)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        start = 0 if cache is None else cache.position
        q, k = rope(q, start), rope(k, start)
        if cache is not None:
            start, k, v = cache.append(k, v), cache.keys, cache.values
        mixed = nn.scaled_dot_product_attention(q, k, v, is_causal=True, offset=start)
        return self.o_proj(xt.moveaxis(mixed, 1, 2).reshape(*x.shape[:2], -1))


class FeedForward(nn.Module):
    def __init__(self, config, **options):
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        options["bias"] = config.get("mlp_bias", False)
        self.gate_proj, self.up_proj = (nn.Dense(width, inner, **options) for _ in range(2))
        self.down_proj = nn.Dense(inner, width, **options)

    def __call__(self, x):
        return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Norm(nn.RMSNorm):
    """It takes the sum of the blocks' results, which stays in float32, to the weights' dtype."""

    def __init__(self, config, **options):
        super().__init__(config["hidden_size"], eps=config.get("rms_norm_eps", 1e-6), **options)

    def __call__(self, x):
        return super().__call__(x).astype(self.weight.dtype, copy=False)


class Block(nn.Module):
    def __init__(self, config, **options):
        super().__init__()
        self.self_attn, self.mlp = Attention(config, **options), FeedForward(config, **options)
        self.input_layernorm = Norm(config, **options)
        self.post_attention_layernorm = Norm(config, **options)

    def __call__(self, x, rope, cache):
        x = x + self.self_attn(self.input_layernorm(x), rope, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """Tokens (batch, length) to the features from which `logits` predicts each next token."""

    def __init__(self, config, **options):
        super().__init__()
        width, heads, words = (
            config[n] for n in ("hidden_size", "num_attention_heads", "vocab_size")
        )
        defaults = {"head_dim": width // heads, "num_key_value_heads": heads}
        config = defaults | {key: value for key, value in config.items() if value is not None}
        self.key_heads, self.rope = config["num_key_value_heads"], rotation(config)
        self.embed_tokens = nn.Embedding(words, width, **options)
        self.norm = Norm(config, **options)
        self.layers = [Block(config, **options) for _ in range(config["num_hidden_layers"])]
        is_tied = config.get("tie_word_embeddings")
        self.lm_head = None if is_tied else nn.Dense(width, words, bias=False, **options)

    def __call__(self, tokens, caches=None):
        x = self.embed_tokens(tokens)
        x = x.astype(xt.result_type(x, xt.float32), copy=False)
        for layer, cache in zip(self.layers, caches or [None] * len(self.layers), strict=True):
            x = layer(x, self.rope, cache)
        return self.norm(x)

    def logits(self, x):
        return x @ self.embed_tokens.weight.T if self.lm_head is None else self.lm_head(x)

    def caches(self, room):
        like, shape = self.norm.weight, (1, self.key_heads, room + STRETCH, self.rope.features)
        return [nn.KVCache(*shape, dtype=like.dtype, device=like.device) for _ in self.layers]


def rope_options(config):
    options = config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind = options.get("type", "default")
    return {"rope_theta": config.get("rope_theta", 10000.0), "rope_type": kind} | options


def rotation(config):
    options = rope_options(config)
    rope = nn.RotaryEmbedding(config["head_dim"], base=options["rope_theta"])

    def slowed(rate):  # Llama 3 stretches the waves that made few turns in its first context
        turns = rate * options["original_max_position_embeddings"] / math.tau
        low, high = options["low_freq_factor"], options["high_freq_factor"]
        kept = min(max((turns - low) / (high - low), 0), 1)
        return rate * (kept + (1 - kept) / options["factor"])

    if options["rope_type"] == "llama3":
        rope.frequencies = tuple(map(slowed, rope.frequencies))
    return rope


def load(name, **options):
    """The model in a folder or on the hub, frozen, and its folder."""
    folder = published.fetch(name)
    config = published.read_json(folder / "config.json")
    window = config.get("sliding_window") if config.get("use_sliding_window", True) else None
    for entry, value, known in [
        ("model_type", config.get("model_type"), ("llama", "mistral", "qwen2")),
        ("hidden_act", config.get("hidden_act", "silu"), ("silu",)),
        ("rope_type", rope_options(config)["rope_type"], ("default", "llama3")),
        ("sliding_window", window, (None,)),
        ("quantization_config", config.get("quantization_config"), (None,)),
    ]:
        if value not in known:
            raise ValueError(f"{folder / 'config.json'}: {entry} is {value!r}, not one of {known}")
    weights = {key.removeprefix("model."): x for key, x in io.open_arrays(folder).items()}
    head, table = weights.get("lm_head.weight"), weights.get("embed_tokens.weight")
    if config.get("tie_word_embeddings") and head is not None and table is not None:
        config["tie_word_embeddings"] = np.array_equal(head, table)  # as transformers has it
    try:
        model = nn.skip_init(Llama, config, **options)
    except KeyError as error:
        raise ValueError(f"{folder / 'config.json'} has no entry {error}") from None
    spare = ("lm_head.weight", "inv_freq")  # some files repeat a tied weight, or hold the rotation
    if unused := [key for key in model.load_torch_state(weights) if not key.endswith(spare)]:
        raise ValueError(f"{folder} has weights that its config.json has no place for: {unused}")
    return model.freeze(), folder


def add_adapters(model, rank):
    """Put a LoRA layer around each projection of attention."""
    for path, layer in model.modules().items():
        if ".self_attn." in path:
            model.set_submodule(path, nn.LoRA(layer, rank, alpha=2 * rank))


@xt.compile
def read(model, caches, tokens, count):
    """The logits after the first `count` of the tokens. The caches forget the others."""
    x = model(tokens[None], caches)[0]
    for cache in caches:
        cache.position -= len(tokens) - count
    return model.logits(x[count - 1])


@xt.compile
def advance(model, caches, logits, **sampling):
    """Choose a token, and give it with the logits that follow."""
    token = nn.sample(logits, **sampling)
    return token, model.logits(model(token[None, None], caches)[0, 0])


def generate(model, caches, prompt, **sampling):
    """The tokens that follow the list `prompt`."""
    device, room = model.norm.weight.device, caches[0].room - STRETCH
    if not 0 < len(prompt) < room:
        raise ValueError(f"the prompt has {len(prompt)} tokens, and there is room for {room}")
    for cache in caches:
        cache.reset()
    for start in range(0, len(prompt), STRETCH):
        part = prompt[start : start + STRETCH]
        padded, count = part + [0] * (STRETCH - len(part)), len(part)
        logits = read(model, caches, *(xt.asarray(x, device=device) for x in (padded, count)))
    ahead = 1 if device.kind == "cpu" else 8  # a GPU would stand still after each read
    for left in range(room - len(prompt), 0, -ahead):
        tokens = []
        for _ in range(min(ahead, left)):
            token, logits = advance(model, caches, logits, **sampling)
            tokens.append(token)
        yield from map(int, tokens)
    raise ValueError(f"the caches are full: they have room for {room} tokens")
