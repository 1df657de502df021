"""Chat with a language model of the Llama family. Its answers come as they are written."""

import datetime
import itertools
import re
import sys

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers.decoders import DecodeStream
from tqdm import tqdm

import xtensor as xt
from xtensor import io, nn

if __package__:
    from . import common, llama, published
else:
    import common
    import llama
    import published


def refuse(message):
    raise ValueError(f"the model's chat template says: {message}")


def chat_format(folder):
    """A function from messages to the text that the model was trained to go on from.

    A base model has none.
    """
    config = published.read_json(folder / "tokenizer_config.json")
    apart = folder / "chat_template.jinja"
    text = apart.read_text("utf-8-sig") if apart.exists() else config.get("chat_template")
    if isinstance(text, list):  # one for each purpose
        text = {each["name"]: each["template"] for each in text}.get("default")
    if text is None:
        return None
    names = {
        key: value["content"] if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token")
    }
    names |= {"strftime_now": datetime.datetime.now().strftime, "raise_exception": refuse}
    text = re.sub(r"({%-?\s*(?:end)?)generation\b", r"\1with", text)  # it only marks the answers
    template = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    ).from_string(text)
    return lambda messages: template.render(messages=messages, add_generation_prompt=True, **names)


def prompt_of(messages, words, as_text):
    """A template writes the special tokens itself. A base model just goes on with the text."""
    if as_text:
        return words.encode(as_text(messages), add_special_tokens=False).ids
    return words.encode("".join(message["content"] for message in messages)).ids


def stop_tokens(folder):
    paths = filter(
        lambda path: path.exists(), (folder / "config.json", folder / "generation_config.json")
    )
    found = [published.read_json(path).get("eos_token_id") for path in paths]
    return {token for each in found for token in (each if isinstance(each, list) else [each])}


def merge_adapters(model, path):
    if "rank" not in (notes := io.read_metadata(path)):
        raise ValueError(f"{path} was not saved by finetune.py: its metadata has no rank")
    llama.add_adapters(model, int(notes["rank"]))
    io.load_checkpoint(path, adapters=model.parameters(trainable=True))
    for place, layer in model.modules().items():
        if isinstance(layer, nn.LoRA):
            model.set_submodule(place, layer.merged())


def questions():
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "")
        except (EOFError, KeyboardInterrupt):
            return


def main(argv=None):
    parser = published.options(__doc__, llama.DEFAULT)
    parser.add_argument("question", nargs="*", help="without one, each line typed is a question")
    parser.add_argument("--adapters", metavar="FILE", help="from finetune.py")
    parser.add_argument("--int8", action="store_true", help="keep the layers' weights in bytes")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 for the likeliest words")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--tokens", type=common.positive, default=512, help="the longest answer")
    parser.add_argument(
        "--room", type=common.positive, default=4096, help="tokens in the whole conversation"
    )
    parser.add_argument("--seed", type=int)
    args = parser.parse_args(argv)
    if args.seed is not None:
        xt.random.seed(args.seed)
    sampling = {"temperature": args.temperature, "top_p": args.top_p, "top_k": 50}
    with published.reporting_errors():
        with tqdm(total=2, desc="loading, compiling", leave=False) as bar:
            model, folder = llama.load(args.model, **published.placement(args))
            words, as_text, stops = (
                published.tokenizer(folder),
                chat_format(folder),
                stop_tokens(folder),
            )
            if args.adapters:
                merge_adapters(model, args.adapters)
            for place in list(model.modules()) if args.int8 else ():
                if isinstance(layer := model.get_submodule(place), nn.Dense):
                    model.set_submodule(place, nn.Int8Dense(layer))
            bar.update()
            caches, messages = model.caches(args.room), []
            next(llama.generate(model, caches, [0], **sampling))
        for question in [" ".join(args.question)] if args.question else filter(None, questions()):
            messages.append({"role": "user", "content": question})
            prompt = prompt_of(messages, words, as_text)
            tokens = itertools.islice(
                llama.generate(model, caches, prompt, **sampling), args.tokens
            )
            answer, stream = "", DecodeStream(skip_special_tokens=True)
            for token in itertools.takewhile(lambda token: token not in stops, tokens):
                answer += (piece := stream.step(words, token) or "")
                print(piece, end="", flush=True)
            print()
            messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
