"""Tell three species of iris apart with a small network, on Fisher's measurements."""

from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

import xtensor as xt
from xtensor import nn

if __package__:
    from . import common
else:
    import common


def main(argv=None):
    args = common.options(__doc__).parse_args(argv)
    features, species = load_iris(return_X_y=True)
    split = train_test_split(features.astype("float32"), species, stratify=species, random_state=0)
    x, test_x, labels, test_labels = (xt.asarray(part, device=args.device) for part in split)
    mean, std = xt.mean(x, axis=0), xt.std(x, axis=0)
    x, test_x = (x - mean) / std, (test_x - mean) / std

    xt.random.seed(args.seed)
    model = nn.Sequential(nn.Dense(4, 16), nn.ReLU(), nn.Dense(16, 3)).to_device(x.device)
    opt = nn.optim.Adam(model, lr=0.02)
    losses = [float(common.step(model, opt, x, labels)) for _ in range(100)]
    correct = int(common.count_correct(model, test_x, test_labels))
    print(f"test accuracy {correct / len(test_labels):.2%}")
    common.plot_losses(args.plot, {"iris": losses})


if __name__ == "__main__":
    main()
