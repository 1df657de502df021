"""Train LoRA adapters on a text file. Run it again to go on; give the result to chat.py."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

import xtensor as xt
from xtensor import io, nn

if __package__:
    from . import common, llama, published
else:
    import common
    import llama
    import published


def loss(model, tokens):
    logits = model.logits(model(tokens[:, :-1]))
    return nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), tokens[:, 1:].reshape(-1))


@xt.compile
def step(model, opt, tokens):
    value, grads = xt.value_and_grad(loss)(model, tokens)
    opt.step(model, nn.optim.clip_grad_norm(grads, 1.0))
    return value


def passages(path, words, length):
    """The file's tokens as rows of `length`, each with the token that follows."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as that ({error})") from None
    if "\0" in text:
        raise ValueError(
            f"{path} is not UTF-8 text, but has zero bytes as UTF-16 does; save it as UTF-8"
        )
    if len(tokens := words.encode(text).ids) < 2:
        raise ValueError(f"{path} has too little text to learn from")
    length = min(length, len(tokens) - 1)
    starts = {*range(0, len(tokens) - length, length), len(tokens) - length - 1}
    return np.array([tokens[start : start + length + 1] for start in sorted(starts)])


def save(path, rank, run):
    if not all(xt.isfinite(x).all() for x in run["adapters"].values()):
        raise ValueError(f"the adapters have diverged, so {path} stays as it is; lower --lr")
    io.save_checkpoint(path, metadata={"rank": str(rank)}, **run)


def main(argv=None):
    parser = published.options(__doc__, llama.DEFAULT)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--out", type=Path, default="adapters.safetensors")
    parser.add_argument("--steps", type=common.positive, default=200, help="in all runs together")
    parser.add_argument("--rank", type=common.positive, default=8)
    parser.add_argument("--batch-size", type=common.positive, default=4)
    parser.add_argument("--length", type=common.positive, default=128, help="tokens in a passage")
    parser.add_argument("--lr", type=float, default=5e-4)
    args = parser.parse_args(argv)
    if args.dtype == "float16":
        parser.error("gradients underflow in float16; take bfloat16")
    if args.out.suffix == ".npy" or not args.out.parent.is_dir():
        parser.error(f"--out {args.out} must be in a folder that exists, and not a .npy file")
    with published.reporting_errors():
        model, folder = llama.load(args.model, **published.placement(args))
        rows = passages(args.text, published.tokenizer(folder), args.length)
        llama.add_adapters(model, args.rank)
        opt, progress = nn.optim.AdamW(model, lr=args.lr), {"steps": 0}
        size, device = min(args.batch_size, len(rows)), model.norm.weight.device
        batches = nn.Batches(rows, batch_size=size, drop_last=True, device=device)
        adapters = model.parameters(trainable=True)
        run = {"adapters": adapters, "opt": opt, "batches": batches, "progress": progress}
        if args.out.exists():
            io.load_checkpoint(args.out, **run)
            opt.lr = args.lr
        with tqdm(total=args.steps, initial=progress["steps"], unit="step") as bar:
            while progress["steps"] < args.steps:
                for tokens in batches:
                    bar.set_postfix(loss=f"{float(step(model, opt, tokens)):.3f}", refresh=False)
                    bar.update()
                    progress["steps"] += 1
                    if progress["steps"] % 20 == 0 or progress["steps"] == args.steps:
                        save(args.out, args.rank, run)
                    if progress["steps"] == args.steps:
                        break
    print(f"the adapters are in {args.out}; try: python examples/chat.py --adapters {args.out}")


if __name__ == "__main__":
    main()
