import json

import pytest
import torch
from torch.testing import assert_close

from ocl_cli.errors import DataError, MissingInputError, UsageError
from ocl_cli.method.encoder import (
    average_encoders,
    build_encoder,
    encode,
    encoder_state,
    restore_encoder,
    save_encoder,
)
from ocl_cli.method.encoder.building import ZERO_FOLDER
from ocl_cli.method.storage.encoders import digest
from ocl_cli.settings.network import NetworkSettings
from tests.method.encoder.helpers import accuracy, blocks, same_weights, stirred


def build(**settings):
    return build_encoder(NetworkSettings(**settings), "cpu")


@pytest.mark.parametrize("settings", [{}, {"preset": "paper"}, {"encoder": "smoothing"}, {"encoder": "none"}])
def test_a_restored_encoder_gives_the_same_embeddings(settings):
    encoder, series = stirred(random_seed=5, **settings), blocks(columns=20)
    description, tensors = encoder_state(encoder)
    restored = restore_encoder(json.loads(json.dumps(description)), tensors, "cpu")
    assert torch.equal(encode(restored, series), encode(encoder, series))
    assert restored.start == encoder.start


def test_a_folder_is_a_start_whatever_the_seed(tmp_path):
    encoder, series = stirred(preset="paper", window=40), blocks(columns=50)
    save_encoder(encoder, tmp_path)
    start = build(preset="paper", init=str(tmp_path), random_seed=3)
    assert torch.equal(encode(start, series), encode(encoder, series))
    assert build(preset="paper", init=str(tmp_path), hash_width=0.9).architecture.hash_width == 0.9
    with pytest.raises(DataError, match="--preset paper"):
        build(init=str(tmp_path))
    with pytest.raises(DataError, match="--layers 2"):
        build(preset="paper", init=str(tmp_path), size="paper")


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("encoder.safetensors", lambda content: content[:-9]),
        ("encoder.safetensors", lambda content: content[:-4] + b"ruin"),
        ("encoder.json", lambda content: content[:20]),
        ("encoder.json", lambda content: b"[]"),
        ("encoder.json", lambda content: content.replace(b'"layers": 2', b'"layers": 3')),
        ("encoder.json", lambda content: content.replace(b'"format_version": 2', b'"format_version": 3')),
    ],
)
def test_a_damaged_folder_is_named(tmp_path, file, damage):
    save_encoder(stirred(), tmp_path)
    (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    with pytest.raises(DataError, match=tmp_path.name):
        build(init=str(tmp_path))


def test_starting_from_a_fitted_model_is_warned_of(tmp_path, caplog):
    build()
    assert not caplog.records
    save_encoder(stirred(), tmp_path)
    build(init=str(tmp_path))
    assert "not held out" in caplog.text


def test_impossible_starts_are_refused(tmp_path):
    with pytest.raises(MissingInputError, match="--init takes"):
        build(init=str(tmp_path / "absent"))
    with pytest.raises(UsageError, match="--heads 5"):
        build(init="random", heads=5)


@pytest.mark.parametrize("settings", [{"preset": "paper"}, {"variant": "lstm"}])
def test_without_fitting_weights_the_start_is_random_and_the_log_says_so(settings, caplog):
    later = [digest(build(init=start, **settings).later_weights()) for start in ("zero", "random")]
    assert later[0] == later[1]
    assert "starts at random" in caplog.text


def test_averaging_weights():
    first, second = build(init="random", layers=2), stirred()
    average = average_encoders([first, second], [1, 3])
    for one, other, mean in zip(*(each.parameters() for each in (first, second, average)), strict=True):
        assert_close(mean, (one + 3 * other) / 4)
    assert same_weights(average_encoders([second] * 3, [1, 2, 4]), second)
    with pytest.raises(DataError, match=r"different shapes \(layers 2 and 3"):
        average_encoders([first, stirred(layers=3)], [1, 1])
    with pytest.raises(DataError, match="different starts"):
        average_encoders([first, stirred(random_seed=1)], [1, 1])


def test_ocl_zero_is_small_and_says_how_it_was_made():
    assert sum(file.stat().st_size for file in ZERO_FOLDER.iterdir()) < 5e6
    command = json.loads((ZERO_FOLDER / "encoder.json").read_text())["provenance"]["command"]
    assert command.startswith("ocl pretrain OUT_DIR")
    assert "--random-seed" in command


@pytest.mark.parametrize(("classes", "noise"), [(8, 0.8), (128, 0.5)])
def test_ocl_zero_beats_every_smoothing_on_blocks(classes, noise):
    series = blocks(rows=2048, classes=classes, noise=noise, run_rows=256)
    smoothed = [encode(build(encoder="smoothing", smoothing_width=width), series) for width in (2, 3, 4, 6)]
    ours = accuracy(encode(build().note_design([series]), series), series)
    assert ours > max(accuracy(one, series) for one in smoothed)


def test_ocl_zero_leaves_samples_without_times_alone():
    series = blocks(timed=False)
    assert_close(build()(series[None])[0], series.values)
