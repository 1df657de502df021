"""What the examples of published models share: their options, files and tokenizers."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

import xtensor as xt


def options(description, model):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=model, help="a folder, or on the hub (%(default)s)")
    parser.add_argument("--device", help="cpu, cuda[:n] or opencl[:n]")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    return parser


def placement(args):
    return {"dtype": getattr(xt, args.dtype), "device": args.device}


@contextlib.contextmanager
def reporting_errors():
    """Bad input ends the program with its cause, and no traceback."""
    try:
        yield
    except (OSError, ValueError, MemoryError, xt.DeviceError) as error:
        sys.exit(f"error: {error}")


def fetch(name):
    """The folder of a model, which is downloaded if need be."""
    if (folder := Path(name).expanduser()).exists():
        return folder
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.jinja", "model*.safetensors"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns="*/*"))


def read_json(path):
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def tokenizer(folder):
    from tokenizers import Tokenizer

    words = Tokenizer.from_str(json.dumps(read_json(folder / "tokenizer.json")))
    words.no_truncation()  # a file may have these from its last use
    words.no_padding()
    return words
