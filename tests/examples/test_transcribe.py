"""Whisper against transformers, on a sentence that Piper speaks."""

import functools
import json
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from half_support import distance
from hub_support import download
from scipy.io import wavfile

import xtensor as xt
from examples import published, transcribe

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðə wˈɛðɚ ɪz vˈɛɹi kˈoʊld tədˈeɪ."  # noqa: RUF001


@functools.cache
def speech():
    """Its rate and samples."""
    config = json.loads(Path(download(VOICE[0], f"{VOICE[1]}.json")).read_bytes())
    ids = np.int64([[config["phoneme_id_map"][sign][0] for sign in f"^_{'_'.join(PHONEMES)}_$"]])
    inputs = {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([0, 1, 0])}
    (samples,) = onnxruntime.InferenceSession(download(*VOICE)).run(None, inputs)
    return config["audio"]["sample_rate"], samples.ravel()


def test_a_spoken_sentence(tmp_path, device, capsys):
    rate, samples = speech()
    wavfile.write(path := tmp_path / "a.wav", rate, np.int16(np.c_[samples, samples] * 30000))
    folder = published.fetch("openai/whisper-tiny")
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    features = processor(transcribe.read_wav(path), sampling_rate=16000, return_tensors="pt")
    tokens = transformers.WhisperForConditionalGeneration.from_pretrained(folder).generate(
        **features
    )
    wanted = processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
    capsys.readouterr()
    transcribe.main(["--device", str(device), str(path)])
    assert capsys.readouterr().out.strip() == wanted
    assert wanted.lower() == "the weather is very cold today."


@pytest.mark.devices("cpu", "cuda")
def test_the_logits_of_a_random_model(tmp_path, device):
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "init_std": 0.3}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    torch.manual_seed(0)
    theirs = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(**sizes, **heads)
    )
    theirs.eval().save_pretrained(tmp_path)
    samples, tokens = np.random.default_rng(0).normal(size=40000) * 0.1, [5, 900, 17]
    features = transformers.WhisperFeatureExtractor()(
        samples, sampling_rate=16000, return_tensors="pt"
    )
    want = theirs(**features, decoder_input_ids=torch.tensor([tokens])).logits[0].detach().numpy()
    ours = transcribe.load(tmp_path)
    sound = ours.encoder(transcribe.log_spectrum(samples, 80, device)[None])
    got = [ours.decoder(xt.asarray(t), sound[:, : None if t == 5 else 0]) for t in tokens]
    assert distance(xt.stack(got), want) < 1e-4


@pytest.mark.devices("cpu")
def test_wav_files_of_each_kind(tmp_path):
    wave = np.sin(np.arange(800) / 10) * 0.5
    for data in (np.uint8(wave * 128 + 128.5), np.int32(wave * 2**31), np.float32(wave)):
        wavfile.write(tmp_path / "a.wav", 16000, data)
        assert abs(transcribe.read_wav(tmp_path / "a.wav") - wave).max() < 0.005
    for content in (b"", b"ID3 an mp3", (tmp_path / "a.wav").read_bytes()[:30]):
        (tmp_path / "b.wav").write_bytes(content)
        with pytest.raises(SystemExit, match=r"b\.wav is not a WAV file"):
            transcribe.main([str(tmp_path / "b.wav")])
    whole = (tmp_path / "a.wav").read_bytes()
    for at in (4, whole.index(b"data") + 4):  # the sizes that a recorder fills in at the end
        (tmp_path / "b.wav").write_bytes(whole[:at] + bytes(4) + whole[at + 4 :])
        with (
            pytest.raises(SystemExit, match="has no samples"),
            warnings.catch_warnings(action="ignore"),
        ):
            transcribe.main([str(tmp_path / "b.wav")])


@pytest.mark.devices("cpu")
def test_long_sound_is_cut_in_its_pauses():
    samples = np.ones(70 * 16000)
    samples[27 * 16000 : 27 * 16000 + 3200] = 0
    parts = list(transcribe.stretches(samples))
    assert np.array_equal(np.concatenate(parts), samples) and parts[0][-1] == parts[1][0] == 0
    assert max(map(len, parts)) <= transcribe.SAMPLES
