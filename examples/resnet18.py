"""Classify photos with ResNet-18 (He et al., 2015) and timm's pretrained ImageNet weights."""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image

import xtensor as xt
from xtensor import io, nn

WEIGHTS = "timm/resnet18.a1_in1k", "model.safetensors"
NAMES = "microsoft/resnet-50", "config.json"  # the same 1000 classes, with their names
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def convolution(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride=stride, padding=size // 2, bias=False)


class Block(nn.Module):
    """Two convolutions, added to their input."""

    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3), nn.BatchNorm(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            shrink = convolution(inputs, outputs, 1, stride)
            self.downsample = nn.Sequential(shrink, nn.BatchNorm(outputs))

    def __call__(self, x):
        y = nn.relu(self.bn1(self.conv1(x)))
        return nn.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class ResNet18(nn.Module):
    """Normalised RGB images (N, H, W, 3) to logits. Its attributes have the names of timm's."""

    def __init__(self, classes=1000):
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64, 7, 2), nn.BatchNorm(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512))
        self.fc = nn.Dense(512, classes)

    def __call__(self, x):
        x = nn.max_pool2d(nn.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(nn.global_avg_pool2d(x))


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


def pretrained(path=None):
    """The model in eval mode with the weights of a PyTorch file; timm's if none is given."""
    model = nn.skip_init(ResNet18)
    unused = model.load_torch_state(io.open_arrays(path or download(*WEIGHTS)))
    if extra := [name for name in unused if not name.endswith("num_batches_tracked")]:
        raise ValueError(f"{path} is of another model: it also has {', '.join(extra)}")
    return model.eval()


def prepare(path):
    """The middle square of a photo, as the (224, 224, 3) array that the weights expect."""
    photo = Image.fromarray(np.asarray(io.read_image(path, channels=3, dtype=xt.uint8)))
    side = 0.95 * min(photo.size)
    left, top = (photo.width - side) / 2, (photo.height - side) / 2
    square = photo.resize((224, 224), Image.BICUBIC, box=(left, top, left + side, top + side))
    return ((np.asarray(square) / 255 - MEAN) / STD).astype(np.float32)


def class_names(args):
    if args.names:
        return args.names.read_text("utf-8-sig").splitlines()
    if args.weights:  # stay off the network
        return [f"class {number}" for number in range(1000)]
    return list(json.loads(Path(download(*NAMES)).read_text("utf-8"))["id2label"].values())


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", help="PNG or JPEG files")
    parser.add_argument("--weights", metavar="FILE", help=f"else downloaded from {WEIGHTS[0]}")
    parser.add_argument("--names", type=Path, metavar="FILE", help="class names, one on each line")
    parser.add_argument("--device", help="cpu, cuda[:n] or opencl[:n]")
    args = parser.parse_args(argv)
    try:
        images = [xt.asarray(prepare(path), device=args.device) for path in args.photos]
        model, names = pretrained(args.weights).to_device(images[0].device), class_names(args)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    if len(names) < 1000:
        parser.error(f"{args.names} names {len(names)} classes, not 1000")
    logits = xt.compile(model)
    for path, image in zip(args.photos, images, strict=True):
        chances = xt.to_numpy(nn.softmax(logits(image[None])[0]))
        print(path)
        for number in np.argsort(-chances)[:5]:
            print(f"{chances[number]:8.1%}  {names[number]}")


if __name__ == "__main__":
    main()
