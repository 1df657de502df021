"""The Llama example, and the programs that chat with it and fine-tune it, against transformers."""

import functools
import io
import itertools
import json

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from half_support import distance, single
from hub_support import download

import xtensor as xt
from examples import chat, finetune, llama, published

on_cpu = pytest.mark.devices("cpu")
TEXT = "the quick brown fox jumps over a lazy dog . "
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 12}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
STRETCHED = {"rope_type": "llama3", "rope_theta": 1e4, "original_max_position_embeddings": 100}
STRETCHED |= {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def make(folder, kind="llama", **options):
    """A small random model, in shards."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, eos_token_id=11, **options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for x in model.parameters():
        x.data += torch.randn_like(x) * 0.1
    model.save_pretrained(folder, max_shard_size="30KB")
    vocabulary = {word: number for number, word in enumerate([*TEXT.split(), "?", "<end>"])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text("{}")
    return model


def their_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].float().numpy()


def our_logits(model, tokens):
    return single(model.logits(model(xt.asarray([tokens]))[0]))


def greedy(model, prompt, count):
    tokens = llama.generate(model, model.caches(128), prompt, temperature=0)
    return list(itertools.islice(tokens, count))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", {"rope_parameters": STRETCHED, "head_dim": 16}),
        pytest.param("qwen2", {"tie_word_embeddings": True}, marks=on_cpu),
        pytest.param("mistral", {"sliding_window": None}, marks=on_cpu),
    ],
)
def test_a_family_of_models(tmp_path, kind, options):
    theirs, (ours, _) = make(tmp_path, kind, **options), llama.load(tmp_path)
    for length in (37, 3):
        prompt = np.random.default_rng(0).integers(0, 12, length).tolist()
        tokens = prompt + greedy(ours, prompt, 10)
        assert their_logits(theirs, tokens)[length - 1 : -1].argmax(1).tolist() == tokens[length:]
    assert distance(our_logits(ours, tokens), their_logits(theirs, tokens)) < 1e-5


@functools.cache
def smollm():
    """Its folder, a prompt, that with 32 greedy tokens, and their logits in two precisions."""
    download(llama.DEFAULT, "config.json")
    folder, load = published.fetch(llama.DEFAULT), transformers.AutoModelForCausalLM.from_pretrained
    text = chat.chat_format(folder)([{"role": "user", "content": "Why is the sky blue?"}])
    prompt, model = published.tokenizer(folder).encode(text).ids, load(folder, dtype=torch.float32)
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=32)[0].tolist()
    halved = load(folder, dtype=torch.bfloat16)
    return folder, prompt, tokens, their_logits(model, tokens), their_logits(halved, tokens)


def test_smollm2():
    folder, prompt, tokens, exact, halved = smollm()
    model, _ = llama.load(folder)
    assert abs(our_logits(model, tokens) - exact).max() < 1e-3
    assert len(tokens) == len(prompt) + 32 and prompt + greedy(model, prompt, 32) == tokens
    model.astype(xt.bfloat16)
    assert distance(our_logits(model, tokens), exact) <= distance(halved, exact)


@pytest.fixture
def run(device, tmp_path, capsys):
    make(tmp_path / "model")

    def run(example, *args):
        capsys.readouterr()
        example.main(["--device", str(device), "--model", str(tmp_path / "model"), *map(str, args)])
        return capsys.readouterr().out

    return run


@pytest.mark.devices("cpu", "cuda")
def test_adapters_learn_a_text_resume_and_chat(run, tmp_path, monkeypatch):
    (text := tmp_path / "text.txt").write_text(TEXT * 20, "utf-8-sig")
    options = text, "--length", 23, "--lr", 0.02, "--batch-size", 2
    for name, stops in {"whole": [60], "resumed": [7, 60]}.items():
        xt.random.seed(0)
        for steps in stops:
            run(finetune, *options, "--out", tmp_path / name, "--steps", steps)
    assert (tmp_path / "whole").read_bytes() == (tmp_path / "resumed").read_bytes()
    options = "--adapters", tmp_path / "whole", "--temperature", 0, "--tokens", 4
    assert run(chat, *options, "--int8", "the quick brown").split() == TEXT.split()[3:7]
    monkeypatch.setattr("sys.stdin", io.StringIO("the quick \n\n a lazy\n"))
    assert run(chat, *options).split() == [
        "brown",
        "fox",
        "jumps",
        "over",
        "dog",
        ".",
        "the",
        "quick",
    ]


@on_cpu
def test_a_stored_head_counts_though_the_config_ties_it(tmp_path):
    theirs, config = make(tmp_path), tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": True}))
    assert (
        distance(our_logits(llama.load(tmp_path)[0], [1, 2]), their_logits(theirs, [1, 2])) < 1e-5
    )


@on_cpu
def test_prompts_as_the_files_of_a_model_have_them(tmp_path):
    make(tmp_path)
    words = published.tokenizer(tmp_path)
    words.enable_truncation(2)
    words.post_processor = tokenizers.processors.TemplateProcessing(
        "<end> $A", special_tokens=[("<end>", 11)]
    )
    words.save(str(tmp_path / "tokenizer.json"))

    def prompt(template):
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
        messages = [{"role": "user", "content": "the quick brown"}]
        return chat.prompt_of(messages, published.tokenizer(tmp_path), chat.chat_format(tmp_path))

    marked = "{% generation %}{{ messages[0].content }}{%- endgeneration %} fox"
    assert prompt(None) == [11, 0, 1, 2]
    assert prompt([{"name": "default", "template": marked}]) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="template says: no"):
        prompt("{{ raise_exception('no') }}")


@on_cpu
def test_a_run_that_diverges_leaves_the_adapters(run, tmp_path):
    (text := tmp_path / "text.txt").write_text(TEXT * 3)
    run(finetune, text, "--out", out := tmp_path / "out", "--steps", 1)
    good = out.read_bytes()
    with pytest.raises(SystemExit, match="diverged"):
        run(finetune, text, "--out", out, "--steps", 9, "--lr", 1e30)
    assert out.read_bytes() == good


@on_cpu
def test_bad_input_ends_with_its_cause(run, tmp_path):
    def refused(example, words, *args):
        with pytest.raises(SystemExit, match=words):
            run(example, *args)

    folder = tmp_path / "model"
    refused(chat, "20 tokens, and there is room for 9", "--room", 9, TEXT * 2)
    with pytest.raises(ValueError, match="caches are full"):
        model, _ = llama.load(folder)
        list(llama.generate(model, model.caches(3), [1]))
    for text, encoding in [("é", "utf-16"), (TEXT, "utf-16-le")]:
        (tmp_path / "text").write_text(text, encoding)
        refused(finetune, "text is not UTF-8", tmp_path / "text")
    config = json.loads((folder / "config.json").read_text())
    for change, words in [
        ({"model_type": "gpt2"}, r"config\.json: model_type is 'gpt2'"),
        ({"vocab_size": 13}, r"(?s)\.safetensors.*embed_tokens\.weight is \(12, 32\)"),
        ({"num_hidden_layers": 1}, r"layers\.1\."),
    ]:
        (folder / "config.json").write_text(json.dumps(config | change))
        refused(chat, words, "the")
    next(folder.glob("model-00002*")).unlink()
    refused(chat, "model-00002.* is missing", "the")
