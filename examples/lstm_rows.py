"""Classify images with an LSTM that reads them row by row."""

import xtensor as xt
from xtensor import distributed, nn

if __package__:
    from . import common
else:
    import common


class RowReader(nn.Module):
    """Images (N, H, width, 1) to logits, from the LSTM's state after the last row."""

    def __init__(self, width=28, hidden=128, classes=10):
        super().__init__()
        self.lstm = nn.LSTM(width, hidden)
        self.head = nn.Dense(hidden, classes)

    def __call__(self, images):
        outputs, _ = self.lstm(images[..., 0])
        return self.head(outputs[:, -1])


def main(argv=None):
    parser = common.options(__doc__)
    parser.add_argument("--data", metavar="DIR", help="a folder of IDX files; else the digits")
    parser.add_argument("--epochs", type=common.positive, help="3 with --data, else 20")
    args = parser.parse_args(argv)
    epochs = args.epochs or (3 if args.data else 20)
    (images, labels), test = common.load_images(args.data)
    classes = int(max(labels.max(), test[1].max())) + 1

    xt.random.seed(args.seed)
    model = RowReader(images.shape[2], classes=classes)
    if args.device:
        model.to_device(args.device)
    if distributed.rank() == 0:
        print(model)
    batches = common.training_batches(images, labels, 64, args.device)
    opt = nn.optim.Adam(model, lr=nn.optim.CosineDecay(1e-2, epochs * len(batches)))
    losses, speed = common.fit(model, opt, batches, epochs, "LSTM")
    if distributed.rank() > 0:
        return
    accuracy = common.accuracy(model, *test, args.device)
    print(f"test accuracy {accuracy:.2%}, {speed:,.0f} images/s")
    common.plot_losses(args.plot, {"LSTM": losses})


if __name__ == "__main__":
    main()
