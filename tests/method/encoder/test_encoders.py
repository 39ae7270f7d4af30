"""What must hold for any weights."""

from dataclasses import replace

import pytest
import torch
from scipy.ndimage import gaussian_filter1d
from torch.testing import assert_close

from benchmarks.published_size import plain_forward
from ocl_cli.method.encoder import Series, attention_by_lag, build_encoder, encode
from ocl_cli.method.encoder.layers.positions import sinusoids
from ocl_cli.settings.network import NetworkSettings
from tests.method.encoder.helpers import VARIANTS, blocks, stirred

CLOSE = {"atol": 2e-4, "rtol": 1e-4}


def tensors(series):
    return series.values, series.runs, series.times, series.usable, series.labels


def padded(series, rows):
    """The series and then unusable rows of rubbish."""
    filler = blocks(9, rows, columns=series.values.shape[1], noise=50, timed=series.times is not None)
    filler = replace(filler, usable=~filler.usable, runs=filler.runs - 5)
    fields = zip(tensors(series), tensors(filler), strict=True)
    return Series(*(None if one is None else torch.cat([one, other]) for one, other in fields))


def batch_of(*series):
    fields = zip(*(tensors(one) for one in series), strict=True)
    return Series(*(None if field[0] is None else torch.stack(field) for field in fields))


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("preset", ["anchored", "paper"])
def test_padding_and_batch_mates_change_no_embedding(preset, variant, timed):
    encoder, series = stirred(preset=preset, variant=variant), blocks(rows=70, columns=20, timed=timed)
    mate = blocks(1, rows=100, columns=20, timed=timed)
    mate = replace(mate, times=mate.times / 3) if timed else mate
    alone = encode(encoder, series)
    assert_close(encoder(batch_of(padded(series, 30), mate))[0, :70], alone, **CLOSE)
    assert not torch.allclose(alone[:, :16], series.values[:, :16], atol=0.01)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("settings", [{}, {"variant": "lstm"}, {"preset": "paper"}, {"encoder": "smoothing"}])
def test_unusable_rows_influence_no_others(settings, timed):
    encoder, series = stirred(**settings), blocks(columns=20, timed=timed)
    usable = torch.arange(96) % 7 > 0
    spoilt = replace(series, usable=usable, values=torch.where(usable[:, None], series.values, 1e3))
    embedding = encode(encoder, spoilt)
    assert embedding.isfinite().all()
    assert_close(embedding[usable], encode(encoder, replace(series, usable=usable))[usable], **CLOSE)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_anchored_encoder_cannot_tell_columns_or_stored_rows_apart(variant, timed):
    encoder, series = stirred(variant=variant), blocks(timed=timed)
    random = torch.Generator().manual_seed(0)
    turn = 30 * torch.eye(11)[[7, 0, 9, 2]]
    order = torch.randperm(96, generator=random)
    moved = replace(series, values=series.values @ turn + 7)[order]
    assert_close(encode(encoder, moved), (encode(encoder, series) @ turn + 7)[order], atol=5e-3, rtol=1e-4)


def test_only_lags_within_a_run_matter():
    encoder, series = stirred(), blocks()
    later = replace(series, times=series.times + 5000 * series.runs + 13.7, runs=1 - series.runs)
    assert_close(encode(encoder, later), encode(encoder, series), **CLOSE)


@pytest.mark.parametrize("timed", [True, False])
def test_a_random_start_is_the_anchor(timed):
    encoder, series = build_encoder(NetworkSettings(init="random"), "cpu"), blocks(timed=timed)
    assert torch.equal(encode(encoder, series), series.values)
    assert_close(encoder(series[None])[0], series.values)


@pytest.mark.parametrize("timed", [True, False])
def test_degenerate_series_stay_finite(timed):
    encoder, series = stirred(), blocks(timed=timed)
    constant, unusable = replace(series, values=0 * series.values), replace(series, usable=~series.usable)
    for odd in (series[:1], series[:2], constant, unusable, replace(series, values=series.values[:, :1])):
        assert encode(encoder, odd).isfinite().all()


def test_the_paper_encoder_equals_the_steps_written_out():
    encoder, series = stirred(preset="paper", hash_width=1.2), blocks(columns=40)
    assert_close(encode(encoder, series), plain_forward(encoder, series.values), **CLOSE)


def test_sinusoids_follow_the_published_formula():
    angle = torch.tensor(7 / 50 ** (4 / 12))
    assert_close(sinusoids(8, 12, 50, "cpu")[7, 4:6], torch.stack([angle.sin(), angle.cos()]))


@pytest.mark.parametrize("settings", [{}, {"preset": "paper", "window": 64}])
def test_memory_is_linear_in_length(settings):
    def kept_for_backward(rows):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda kept: sizes.append(kept.numel()), lambda _: None
        ):
            embedding = stirred(**settings)(blocks(rows=rows, columns=16, run_rows=rows)[None])
        assert embedding.shape == (1, rows, 16)
        assert embedding.isfinite().all()
        return sum(sizes)

    assert kept_for_backward(2000) < 8.2 * kept_for_backward(250)


def test_smoothing_is_a_gaussian_within_each_run():
    series, encoder = blocks(), stirred(encoder="smoothing", smoothing_width=4.0)
    run = series.values[48:].numpy()
    sums, weights = (gaussian_filter1d(part, 2.0, axis=0, mode="constant") for part in (run, 0 * run + 1))
    assert_close(encode(encoder, series)[48:], torch.from_numpy(sums / weights), **CLOSE)


def test_attention_by_lag():
    series = blocks(rows=400, columns=16, run_rows=400)
    lags, weights = attention_by_lag(stirred(encoder="smoothing", smoothing_width=4.0), series)
    assert lags[weights.argmax()] == 0
    assert (weights * lags**2).sum() ** 0.5 == pytest.approx(4.0, abs=0.3)
    lags, weights = attention_by_lag(stirred(preset="paper"), series)
    assert weights.mean() == pytest.approx(1 / 400, rel=0.3)
    assert attention_by_lag(stirred(), blocks(timed=False)) is None
