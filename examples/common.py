"""What the training examples share: options, image data, the training loop and the loss plot."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from tqdm import tqdm

import xtensor as xt
from xtensor import distributed, io, nn


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def device(name):
    """A device; under `mpiexec`, a kind without a number gives each rank its own."""
    try:
        return distributed.device(name) if name in ("cuda", "opencl") else xt.Device(name)
    except ValueError as error:  # argparse would hide the cause
        raise argparse.ArgumentTypeError(str(error)) from None


def options(description):
    """A parser with the options that every training example has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=device, help="cpu, cuda[:n] or opencl[:n]")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="loss.png", help="where to draw (%(default)s)")
    return parser


def add_autocast(parser):
    parser.add_argument("--autocast", choices=["bfloat16", "float16"], help="mixed precision")


def scaler_for(half):
    """float16 needs one. bfloat16 has the range of float32."""
    return nn.optim.LossScaler() if half == "float16" else None


def load_images(folder):
    """(images, labels) to train on and to test on. Images are (N, H, W, 1), from 0 to 1."""
    if folder is None:
        from sklearn.datasets import load_digits
        from sklearn.model_selection import train_test_split

        digits = load_digits()
        images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target
        split = train_test_split(images, labels, test_size=0.2, stratify=labels, random_state=0)
        return split[0::2], split[1::2]
    try:
        train, test = _read_split(folder, "train"), _read_split(folder, "t10k", "test")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if train[0].shape[1:] != test[0].shape[1:]:
        sys.exit(f"error: the training and test images in {folder} differ in size")
    return train, test


def _read_split(folder, *names):
    images, labels = (_read_one(folder, names, kind) for kind in ("images", "labels"))
    if images.ndim != 3 or labels.shape != images.shape[:1] or not images.size:
        raise ValueError(
            f"the {names[0]} files in {folder} hold images {images.shape} and labels "
            f"{labels.shape}; they must be (N, H, W) and (N,)"
        )
    return images[..., None].astype(np.float32) / 255, labels.astype(np.int64)


def _read_one(folder, names, kind):
    patterns = [f"*{name}?{kind}*" for name in names]
    paths = sorted(p for pattern in patterns for p in Path(folder).glob(pattern) if p.is_file())
    paths = [path for path in paths if not path.name.startswith(".")]
    if len({path.name.removesuffix(".gz") for path in paths}) != 1:
        found = ", ".join(path.name for path in paths) or "none"
        raise ValueError(f"{folder} must hold one IDX file like {patterns[0]}; found: {found}")
    return np.asarray(io.read_idx(paths[0], device="cpu"))


def training_batches(images, labels, batch_size, device):
    """This rank's part of shuffled batches of one size, so that the step is compiled only once."""
    ranks = distributed.size()
    if len(images) < ranks:
        sys.exit(f"error: {len(images)} images are too few for {ranks} ranks")
    seed = xt.random.integers(2**64, dtype=xt.uint64, device="cpu")
    distributed.broadcast(seed)
    return nn.Batches(
        images,
        labels,
        batch_size=max(min(batch_size, len(images)) // ranks, 1) * ranks,
        drop_last=True,
        seed=int(seed),
        device=device,
        rank=distributed.rank(),
        size=ranks,
    )


def classification_loss(model, x, labels):
    return nn.cross_entropy(model(x), labels)


@xt.compile
def gradient(model, x, labels, scaler=None):
    """The loss, and its gradient times the scaler's factor."""

    def scaled(model):
        loss = classification_loss(model, x, labels)
        return scaler.scale(loss) if scaler else loss, loss

    grads, loss = xt.grad(scaled, has_aux=True)(model)
    return loss, grads


@xt.compile
def update(model, opt, grads, scaler=None, clip=None):
    if scaler:
        scaler.step(opt, model, grads, transform=clip)
    else:
        opt.step(model, clip(grads) if clip else grads)


@xt.compile
def step(model, opt, x, labels, scaler=None):
    loss, grads = gradient(model, x, labels, scaler)
    update(model, opt, grads, scaler)
    return loss


def shared_step(model, opt, x, labels, scaler=None):
    """`step` on the combined batch of all ranks. The exchange itself cannot be compiled."""
    loss, grads = distributed.average(gradient(model, x, labels, scaler))
    update(model, opt, grads, scaler)
    return loss.copy()  # a view would keep all the gradients alive


@xt.compile
def count_correct(model, x, labels):
    return xt.sum(xt.argmax(model(x), axis=-1) == labels)


def fit(model, opt, batches, epochs, title, scaler=None):
    """Train, and give each step's loss and the examples per second of the last epoch."""
    model.train()
    distributed.broadcast(model)
    losses, ranks, is_quiet = [], distributed.size(), distributed.rank() > 0
    train = step if ranks == 1 else shared_step
    with tqdm(total=epochs * len(batches), desc=title, unit="step", disable=is_quiet) as bar:
        for _ in range(epochs):
            start, examples, pending = time.perf_counter(), 0, []
            for x, labels in batches:
                pending.append(train(model, opt, x, labels, scaler))  # a read would stall a GPU
                examples += len(x) * ranks
                bar.update()
            xt.synchronize()
            speed = examples / (time.perf_counter() - start)
            losses += map(float, pending)
            bar.set_postfix(loss=f"{np.mean(losses[-len(pending) :]):.4f}")
    return losses, speed


def accuracy(model, images, labels, device):
    """The share of the images that the model classifies correctly."""
    model.eval()
    batches = nn.Batches(images, labels, batch_size=500, shuffle=False, device=device)
    return sum(int(count_correct(model, *batch)) for batch in batches) / len(labels)


def plot_losses(path, curves):
    """Draw one line for each list of losses in the dict `curves`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for label, losses in curves.items():
        axes.plot(losses, label=label, linewidth=0.8)
    axes.set(xlabel="step", ylabel="training loss", yscale="log")
    axes.legend()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"the loss is plotted in {path}")
