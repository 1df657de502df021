"""Train a small transformer to predict a text's next character, then let it write."""

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import trange

import xtensor as xt
from xtensor import nn

if __package__:
    from . import common
else:
    import common


class Block(nn.Module):
    """Causal attention and a feed-forward layer, each added to its input."""

    def __init__(self, width, heads, dropout):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads)
        self.dropout = nn.Dropout(dropout)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Dense(width, 4 * width),
            nn.GELU("tanh"),
            nn.Dense(4 * width, width),
            nn.Dropout(dropout),
        )

    def __call__(self, x):
        x = x + self.dropout(self.attention(self.norm(x), is_causal=True))
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    """Characters (N, up to context) to logits for the character after each of them."""

    def __init__(self, vocabulary, context=64, width=64, heads=4, layers=2, dropout=0.1):
        super().__init__()
        self.characters = nn.Embedding(vocabulary, width, weight_init=nn.init.glorot_normal)
        self.places = nn.Parameter(nn.init.normal((context, width), std=0.02))
        self.blocks = nn.Sequential(*(Block(width, heads, dropout) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)

    def __call__(self, tokens):
        x = self.characters(tokens) + self.places[: tokens.shape[1]]
        return self.norm(self.blocks(x)) @ self.characters.weight.T  # one table in and out


@xt.compile
def step(model, opt, windows, scaler=None):
    loss, grads = common.gradient(model, windows[:, :-1], windows[:, 1:], scaler)
    common.update(model, opt, grads, scaler, lambda true: nn.optim.clip_grad_norm(true, 1.0))
    return loss


@xt.compile
def next_token(model, window):
    return xt.random.categorical(model(window[None])[0, -1] / 0.7)


def main(argv=None):
    parser = common.options(__doc__)
    parser.add_argument("--text", type=Path, help="a UTF-8 file; else Python's language reference")
    parser.add_argument("--steps", type=common.positive, default=1000)
    parser.add_argument("--context", type=common.positive, default=64)
    parser.add_argument("--write", type=common.positive, default=300, help="characters to write")
    common.add_autocast(parser)
    args = parser.parse_args(argv)
    try:
        text = args.text.read_text("utf-8-sig") if args.text else "".join(topics.values())
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.text} as UTF-8 text: {error}")
    if len(text) <= args.context:
        parser.error(f"the text must be longer than the context, {args.context} characters")
    alphabet, tokens = np.unique([ord(character) for character in text], return_inverse=True)

    xt.random.seed(args.seed)
    model = Transformer(len(alphabet), args.context)
    if args.device:
        model.to_device(args.device)
    print(model)
    device = model.places.device
    corpus = xt.asarray(tokens, device=device)
    offsets = xt.arange(args.context + 1, device=device)
    rate = nn.optim.Warmup(nn.optim.CosineDecay(1e-2, args.steps), 1 + args.steps // 20)
    opt = nn.optim.AdamW(model, lr=rate)
    losses, scaler = [], common.scaler_for(args.autocast)
    for _ in trange(args.steps, unit="step"):
        starts = xt.random.integers(0, len(tokens) - args.context, (32, 1), device=device)
        with xt.autocast(args.autocast):
            losses.append(step(model, opt, corpus[starts + offsets], scaler))
    losses = [float(loss) for loss in losses]
    print(f"loss {losses[0]:.2f} at first, {np.mean(losses[-10:]):.2f} at last")
    common.plot_losses(args.plot, {"transformer": losses})

    model.eval()
    written = tokens[: args.context].tolist()
    for _ in range(args.write):
        written.append(int(next_token(model, xt.asarray(written[-args.context :], device=device))))
    print("".join(map(chr, alphabet[written])))


if __name__ == "__main__":
    main()
