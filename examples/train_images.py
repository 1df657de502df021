"""Train a convnet on scikit-learn's digits, or on MNIST-style IDX files, on each kind of device.

Under `mpiexec -n N`, the ranks train one model together, each on a device of its own.
"""

import numpy as np

import xtensor as xt
from xtensor import distributed, nn

if __package__:
    from . import common
else:
    import common


def convnet(height=28, width=28, classes=10):
    """Two 3 x 3 convolutions with pooling, then two dense layers, for grey images."""
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding="same"),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding="same"),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dense((height // 4) * (width // 4) * 64, 128),
        nn.ReLU(),
        nn.Dense(128, classes),
    )


def with_shifts(images, labels):
    """The images, and copies moved one pixel up, down, left and right: five times the data."""
    height, width = images.shape[1:3]
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    corners = ((1, 1), (2, 1), (0, 1), (1, 2), (1, 0))
    copies = [padded[:, top : top + height, left : left + width] for top, left in corners]
    return np.concatenate(copies), np.tile(labels, len(copies))


def default_devices():
    """One device of each kind. A rank among others takes one only: a CUDA GPU if there is any."""
    if distributed.size() == 1:
        return [device for device in xt.devices() if device.index == 0]
    try:
        return [distributed.device("cuda")]
    except xt.DeviceError:
        return [distributed.device()]


def main(argv=None):
    parser = common.options(__doc__)
    parser.add_argument("--data", metavar="DIR", help="a folder of IDX files, gzipped or not")
    parser.add_argument("--epochs", type=common.positive, help="3 with --data, else 6")
    parser.add_argument("--batch-size", type=common.positive, help="128 with --data, else 32")
    parser.add_argument("--save", metavar="FILE", help="write the trained weights to this file")
    common.add_autocast(parser)
    args = parser.parse_args(argv)
    epochs = args.epochs or (3 if args.data else 6)
    batch_size = args.batch_size or (128 if args.data else 32)
    (images, labels), test = common.load_images(args.data)
    if not args.data:  # there are only 1,437 digits to learn from
        images, labels = with_shifts(images, labels)
    classes = int(max(labels.max(), test[1].max())) + 1

    curves = {}
    for device in [args.device] if args.device else default_devices():
        xt.random.seed(args.seed)
        model = convnet(*images.shape[1:3], classes).to_device(device)
        batches = common.training_batches(images, labels, batch_size, device)
        opt = nn.optim.Adam(model, lr=nn.optim.CosineDecay(3e-3, epochs * len(batches)))
        scaler = common.scaler_for(args.autocast)
        with xt.autocast(args.autocast):
            curves[str(device)], speed = common.fit(
                model, opt, batches, epochs, str(device), scaler
            )
        if distributed.rank() > 0:  # all have the same model, so rank 0 reports for them
            return
        accuracy = common.accuracy(model, *test, device)
        print(f"{device}: test accuracy {accuracy:.2%}, {speed:,.0f} images/s on {device.name}")
    common.plot_losses(args.plot, curves)
    if args.save:
        xt.save(args.save, model.state())


if __name__ == "__main__":
    main()
