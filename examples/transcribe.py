"""Turn speech in a WAV file into text with Whisper (Radford and others, 2022)."""

import re
import struct

import numpy as np
from scipy import signal
from scipy.io import wavfile
from tqdm import tqdm

import xtensor as xt
from xtensor import io, nn

if __package__:
    from . import published
else:
    import published

RATE, WINDOW, HOP, SAMPLES = 16_000, 400, 160, 30 * 16_000
OUR_NAMES = {
    r"^model\.": "",
    "self_attn_layer_norm": "norm1",
    r"encoder_attn_layer_norm|(?<=^encoder\.layers\.)(\d+\.)final_layer_norm": r"\1norm2",
    "final_layer_norm": "norm3",
    "encoder_attn": "multihead_attn",
    r"\.fc": ".linear",
}


class Stack(nn.Module):
    """What the encoder and the decoder both have."""

    def __init__(self, kind, config, side, positions, **options):
        super().__init__()
        width = config["d_model"]
        sizes = width, config[f"{side}_attention_heads"], config[f"{side}_ffn_dim"]
        style = {"dropout": 0.0, "activation": "gelu", "norm_first": True}
        self.layers = [kind(*sizes, **style, **options) for _ in range(config[f"{side}_layers"])]
        self.embed_positions = nn.Embedding(positions, width, **options)
        self.layer_norm = nn.LayerNorm(width, **options)
        for layer in self.modules().values():
            if isinstance(layer, nn.MultiheadAttention):
                layer.k_proj = nn.Dense(width, width, bias=False, **options)


class Encoder(Stack):
    def __init__(self, config, **options):
        positions, width = config["max_source_positions"], config["d_model"]
        super().__init__(nn.TransformerEncoderLayer, config, "encoder", positions, **options)
        self.conv1 = nn.Conv1d(config["num_mel_bins"], width, 3, padding=1, **options)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1, **options)

    def __call__(self, spectrum):
        x = nn.gelu(self.conv2(nn.gelu(self.conv1(spectrum)))) + self.embed_positions.weight
        for layer in self.layers:
            x = layer(x)
        return self.layer_norm(x)


class Decoder(Stack):
    def __init__(self, config, **options):
        positions, width = config["max_target_positions"], config["d_model"]
        super().__init__(nn.TransformerDecoderLayer, config, "decoder", positions, **options)
        self.embed_tokens = nn.Embedding(config["vocab_size"], width, **options)
        heads, rooms = (
            config["decoder_attention_heads"],
            (positions, config["max_source_positions"]),
        )
        self.caches = [
            [nn.KVCache(1, heads, room, width // heads, **options) for room in rooms]
            for _ in self.layers
        ]

    def __call__(self, token, sound):
        """The logits of the next token. The sound is given once, and then as an empty slice."""
        x = (self.embed_tokens(token) + self.embed_positions(self.caches[0][0].position))[
            None, None
        ]
        for layer, (cache, heard) in zip(self.layers, self.caches, strict=True):
            x = layer(x, sound, is_causal=True, cache=cache, memory_cache=heard)
        return self.layer_norm(x[0, 0]) @ self.embed_tokens.weight.T


class Whisper(nn.Module):
    def __init__(self, config, **options):
        super().__init__()
        self.encoder, self.decoder = Encoder(config, **options), Decoder(config, **options)


def load(folder, **options):
    config = published.read_json(folder / "config.json")
    if (kind := config.get("model_type")) != "whisper":
        raise ValueError(f"{folder / 'config.json'}: model_type is {kind!r}, not 'whisper'")
    model, weights = nn.skip_init(Whisper, config, **options), io.open_arrays(folder)
    for theirs, ours in OUR_NAMES.items():
        weights = {re.sub(theirs, ours, name): x for name, x in weights.items()}
    model.load_torch_state(weights)
    return model


def read_wav(path):
    """One channel from -1 to 1, at Whisper's rate."""
    try:
        rate, data = wavfile.read(path)
    except (ValueError, EOFError, struct.error) as error:
        raise ValueError(f"{path} is not a WAV file of plain samples: {error}") from None
    except UnboundLocalError:  # SciPy has met no chunk within the stated size
        data = np.empty(0)
    if not data.size:
        raise ValueError(f"{path} states that it has no samples; was its recording closed?")
    if data.dtype.kind != "f":
        half = 2.0 ** (8 * data.itemsize - 1)
        data = data / half - (data.dtype.kind == "u")
    return signal.resample_poly(data.mean(1) if data.ndim > 1 else data, RATE, rate)


def mel_filters(count):
    """Triangles of equal area (frequencies, count), evenly spaced to 1 kHz and then by ratio."""
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), count + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz, spans = (
        np.fft.rfftfreq(WINDOW, 1 / RATE),
        np.lib.stride_tricks.sliding_window_view(corners, 3),
    )
    return np.stack([np.interp(hertz, s, [0, 2 / (s[2] - s[0]), 0]) for s in spans], axis=1)


def log_spectrum(samples, bins, device):
    padded = np.pad(np.pad(samples, (0, SAMPLES - len(samples))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:-1:HOP]
    frames, taper, filters = (
        xt.asarray(x.astype(np.float32), device=device)
        for x in (frames, signal.get_window("hann", WINDOW), mel_filters(bins))
    )
    levels = xt.log10(xt.maximum(xt.abs(xt.fft.rfft(frames * taper)) ** 2 @ filters, 1e-10))
    return (xt.maximum(levels, levels.max() - 8) + 4) / 4


@xt.compile
def choose(decoder, token, sound, is_allowed):
    return xt.argmax(xt.where(is_allowed, decoder(token, sound), -xt.inf))


def transcribe(model, samples, settings):
    """The tokens for at most 30 seconds of sound. The model finds the language itself."""
    table, bins = model.decoder.embed_tokens.weight, model.encoder.conv1.in_channels
    sound = model.encoder(log_spectrum(samples, bins, table.device).astype(table.dtype)[None])
    for caches in model.decoder.caches:
        for cache in caches:
            cache.reset()

    def among(tokens):
        return xt.asarray(np.isin(np.arange(len(table)), tokens), device=table.device)

    # The first tokens say which language it is, and that plain text is wanted.
    forced = [[settings["no_timestamps_token_id"]]]
    if settings.get("is_multilingual"):
        forced[:0] = list(settings["lang_to_id"].values()), [settings["task_to_id"]["transcribe"]]
    words = ~among(settings["suppress_tokens"])
    rules = [*map(among, forced), words & ~among(settings["begin_suppress_tokens"])]
    token = xt.asarray(settings["decoder_start_token_id"], device=table.device)
    for position in range(model.decoder.embed_positions.num_embeddings):
        token = choose(
            model.decoder, token, sound, rules[position] if position < len(rules) else words
        )
        sound = sound[:, :0]
        if int(token) == settings["eos_token_id"]:
            return
        if position >= len(forced):
            yield int(token)


def stretches(samples):
    """Parts of at most 30 seconds, cut at the quietest tenth of a second in the last five."""
    while len(samples) > SAMPLES:
        loudness = np.square(samples[SAMPLES - 5 * RATE : SAMPLES]).reshape(50, -1).sum(1)
        cut = SAMPLES - 5 * RATE + (2 * loudness.argmin() + 1) * RATE // 20
        yield samples[:cut]
        samples = samples[cut:]
    yield samples


def main(argv=None):
    parser = published.options(__doc__, "openai/whisper-tiny")
    parser.add_argument("wav")
    args = parser.parse_args(argv)
    with published.reporting_errors():
        samples, folder = read_wav(args.wav), published.fetch(args.model)
        model, words = load(folder, **published.placement(args)), published.tokenizer(folder)
        settings = published.read_json(folder / "generation_config.json")
    for part in tqdm([part for part in stretches(samples) if part.any()], unit="part", leave=False):
        tqdm.write(words.decode(list(transcribe(model, part, settings))).strip())


if __name__ == "__main__":
    main()
