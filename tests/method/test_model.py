from dataclasses import replace

import numpy as np
import pytest
import torch

from ocl_cli.errors import DataError, UsageError
from ocl_cli.method import check_training, fit, fit_by_site, rank_voxels, resolve_device, suggest
from ocl_cli.method.constants import Constants
from ocl_cli.method.fitting import COLLAPSE
from ocl_cli.participant import UNKNOWN, Labelled, Participant, unknown_labels
from ocl_cli.settings.method import MethodSettings

QUICK = MethodSettings(iterations=0, restarts=30)


def accuracy(model, one, given=None):
    known = None if given is None else np.where(given, one.labels, UNKNOWN)
    scored = one.has_class if given is None else one.has_class & ~given
    return (model.decode(one.participant, known).predicted == one.labels)[scored].mean()


def split(people, training=4, settings=QUICK):
    return fit(people[:training], settings), people[training:]


@pytest.fixture(scope="module")
def native(labelled):
    return split(labelled(participants=8, classes=4, runs=4, voxels=150), 6, MethodSettings(restarts=30))


@pytest.fixture(scope="module")
def symmetric(labelled):
    return split(labelled(participants=12, classes=4, geometry="symmetric", signal=2), 6)


def test_geometry_alone_decodes_a_new_participant(native):
    model, new = native
    assert min(accuracy(model, one) for one in new) > 0.85
    decoding = model.decode(new[0].participant)
    assert decoding.evidence == ("geometry",)
    assert decoding.embedding.shape == (32, len(model.dimensions))
    np.testing.assert_allclose(decoding.probabilities.sum(1), 1)


@pytest.mark.parametrize("anatomy", ["common", "native"])
def test_a_fit_that_expects_no_calibration_gives_the_same_plain_answers(labelled, anatomy):
    *training, new = labelled(anatomy=anatomy, shared_anatomy=0.8, participants=5)
    full, quick = (fit_by_site(training, MethodSettings(restarts=4), calibrated=one) for one in (True, False))
    assert (len(quick.cross_fitted) < len(full.cross_fitted)) == (anatomy == "common")
    first, second = (model.decode(new.participant) for model in (full, quick))
    np.testing.assert_array_equal(first.probabilities, second.probabilities)


@pytest.mark.parametrize("data", ["betaseries", "bold"])
def test_a_decoding_does_not_depend_on_who_else_is_decoded(labelled, data):
    model, new = split(labelled(data=data, anatomy="common", shared_anatomy=0.8, participants=6), 3)
    new[1] = new[1].take(new[1].participant.runs > 0)
    people = [one.participant for one in new]
    knowns = [None, None, np.where(people[2].runs == 0, new[2].labels, UNKNOWN)]
    for together, person, known in zip(model.decode_all(people, knowns), people, knowns, strict=True):
        np.testing.assert_allclose(together.embedding, model.decode(person, known).embedding, atol=1e-3)


def test_a_factor_that_outweighs_the_classes_is_ignored(labelled):
    random, people = np.random.default_rng(0), []
    for one in labelled(participants=8, classes=4, trials=4, voxels=150):
        samples = one.participant.samples
        speed = (
            random.choice([-1, 1], (len(samples), 1)) * random.normal(size=samples.shape[1]) * samples.std()
        )
        people.append(
            replace(one, participant=replace(one.participant, samples=(samples + speed).astype("f4")))
        )
    model, new = split(people, 6)
    assert model.aligner.dropped_components == 1 and np.mean([accuracy(model, one) for one in new]) > 0.8


def test_neither_row_nor_voxel_order_matters(native):
    model, (one, _) = native
    random, before = np.random.default_rng(0), model.decode(one.participant)
    rows = random.permutation(len(one.labels))
    shuffled = one.participant.take(rows)
    shuffled = replace(shuffled, samples=random.permutation(shuffled.samples, axis=1))
    after = model.decode(shuffled)
    assert list(after.predicted) == list(before.predicted[rows])
    np.testing.assert_allclose(after.embedding, before.embedding[rows], atol=1e-2)


def test_one_seed_gives_one_model(labelled):
    first, second = (fit(labelled(data="bold"), MethodSettings(iterations=2, restarts=8)) for _ in range(2))
    assert first.digest == second.digest


@pytest.mark.parametrize(
    ("design", "evidence"),
    [
        ({"anatomy": "common", "shared_anatomy": 0.6}, "common space"),
        ({"film": 200, "data": "bold", "samples": "events"}, "shared stimulus"),
    ],
)
def test_a_cue_decodes_one_run_of_a_symmetric_design(labelled, design, evidence):
    model, new = split(labelled(participants=6, runs=1, trials=6, geometry="symmetric", signal=2, **design))
    decoding = model.decode(new[0].participant)
    assert decoding.evidence == (evidence,) and not decoding.ambiguous
    assert np.mean([accuracy(model, one) for one in new]) > 0.75


def test_a_symmetric_design_is_flagged_until_it_is_calibrated(symmetric):
    model, new = symmetric
    for one in new:
        decoding, first_run = model.decode(one.participant), one.participant.runs == 0
        assert decoding.ambiguous and decoding.confidence.max() < 0.6
        assert "--calibration-run" in decoding.notes[-1]
        calibrated = model.decode(one.participant, np.where(first_run, one.labels, UNKNOWN))
        assert not calibrated.ambiguous and "labels" in calibrated.evidence
        assert accuracy(model, one, first_run) > 0.9


def test_suggested_labels_name_a_symmetric_design(symmetric):
    model, new = symmetric
    scores = []
    for one in new:
        rows, gains = suggest(model, one.participant, None, 3)
        assert len(set(rows)) == 3 and list(gains) == sorted(gains, reverse=True)
        given = np.isin(np.arange(len(one.labels)), rows)
        scores.append(accuracy(model, one, given))
        assert not given[suggest(model, one.participant, np.where(given, one.labels, UNKNOWN), 99)[0]].any()
    assert np.mean(scores) > 0.9


@pytest.mark.parametrize("design", [{"classes": 2}, {"runs": 1, "trials": 6}])
def test_where_nothing_names_the_classes_confidence_is_chance(labelled, design):
    model, (one,) = split(labelled(participants=5, signal=2, **design))
    decoding = model.decode(one.participant)
    assert decoding.ambiguous and any("Nothing can name the classes" in note for note in decoding.notes)
    np.testing.assert_allclose(decoding.confidence, 1 / len(model.classes))
    assert set(decoding.predicted) <= set(model.classes)


@pytest.mark.parametrize(
    "design",
    [
        {"data": "bold"},
        {"data": "bold", "runs": 1, "anatomy": "common"},
        {
            "data": "bold",
            "runs": 1,
            "anatomy": "common",
            "samples": "events",
            "unequal_events": True,
            "film": 60,
        },
        {"data": "bold", "samples": "events", "unequal_events": True},
        {"anatomy": "common"},
    ],
)
def test_noise_in_a_shared_order_scores_chance(labelled, design):
    model, new = split(labelled(participants=20, classes=4, trials=3, signal=0, order="shared", **design))
    decodings = [model.decode(one.participant) for one in new]
    scores = [
        (own.predicted == one.labels)[one.has_class].mean() for own, one in zip(decodings, new, strict=True)
    ]
    assert np.mean(scores) < 0.33
    assert np.mean([decoding.confidence.mean() for decoding in decodings]) < 0.4


def test_noise_scores_chance_with_a_calibration_run_too(labelled):
    model, new = split(labelled(data="bold", participants=16, classes=4, trials=3, signal=0, order="shared"))
    assert np.mean([accuracy(model, one, one.participant.runs == 0) for one in new]) < 0.33


@pytest.mark.parametrize("anatomy", ["common", "native"])
def test_nothing_is_searched_for_in_noise_and_the_guesses_vary(labelled, anatomy):
    model, new = split(labelled(participants=8, classes=4, trials=3, signal=0, anatomy=anatomy))
    assert model.aligner.weights and not model.aligner.tried
    assert all(len(set(one.predicted)) > 1 for one in model.decode_all([one.participant for one in new]))


def test_a_design_too_small_to_rule_patterns_out_is_searched(labelled):
    assert fit(labelled(participants=2, classes=3, runs=2, trials=1, signal=0), QUICK).aligner.tried


def test_a_collapse_is_named(labelled):
    model, (one,) = split(labelled(participants=3, runs=1, signal=0), 2)
    assert model.decoder.classifier is None and COLLAPSE in model.decode(one.participant).notes


def test_a_class_that_the_calibration_run_lacks_is_not_forced(native):
    model, new = native
    for one in new:
        one = one.take(one.labels != model.classes[0])
        assert accuracy(model, one, one.participant.runs == 0) > 0.85


def test_participants_may_lack_classes_and_runs(labelled):
    people = labelled(participants=6, classes=4, runs=4, signal=2)
    people[0] = people[0].take(people[0].labels != people[0].labels[0])
    people[1] = people[1].take(people[1].participant.runs == 0)
    people[2] = Labelled(people[2].participant, unknown_labels(len(people[2].labels)))
    model, (one,) = split(people, 5)
    assert model.seen == ("01", "02", "04", "05")
    assert accuracy(model, one, one.participant.runs == 0) > 0.9


def test_one_training_participant_gives_a_doubtful_model(labelled):
    model, new = split(labelled(participants=2, anatomy="common", shared_anatomy=0.8, signal=2), 1)
    assert accuracy(model, new[0]) > 0.8 and model.decode(new[0].participant).confidence.max() <= 0.5


def test_everybody_shapes_the_anchor_but_few_are_cross_fitted(labelled):
    anchor = fit(labelled(participants=6), QUICK, constants=Constants(most_cross_fitted=3)).aligner
    assert anchor.tried == 3 and anchor.geometry.counts.min() == 6


def test_everybody_shapes_the_shared_time_courses(labelled):
    people = labelled(participants=5, data="bold", film=60, runs=1)
    few, everybody = (fit(people, QUICK, constants=Constants(most_cross_fitted=count)) for count in (2, 5))
    courses = [model.aligner.evidence["shared stimulus"].courses for model in (few, everybody)]
    np.testing.assert_array_equal(*courses)


def test_several_threads_give_the_same_bytes(labelled):
    *training, new = labelled(data="bold", voxels=400, trials=6, runs=2)
    torch.set_num_threads(4)
    try:
        models = [
            fit([replace(one, participant=replace(one.participant)) for one in training], QUICK) for _ in "ab"
        ]
        embeddings = [model.decode(new.participant).embedding for model in models]
    finally:
        torch.set_num_threads(1)
    assert models[0].digest == models[1].digest
    np.testing.assert_array_equal(*embeddings)


@pytest.mark.parametrize("design", [{"signal": 0.4}, {"classes": 2}, {"signal": 0.3, "anatomy": "common"}])
def test_the_probabilities_peak_at_the_predicted_class(labelled, design):
    model, new = split(labelled(participants=8, **{"classes": 5} | design))
    for decoding in (model.decode(one.participant) for one in new):
        assert list(np.array(model.classes)[decoding.probabilities.argmax(1)]) == list(decoding.predicted)
        np.testing.assert_allclose(decoding.probabilities.sum(1), 1)


def test_two_classes_of_white_noise_in_a_common_space_score_chance():
    random, labels, runs = np.random.default_rng(40), np.array(["A", "B"] * 20, object), np.arange(40) // 10
    samples = random.standard_normal((24, 40, 100), "f4")
    people = [
        Labelled(Participant(str(index), own, runs, runs >= 0, np.arange(100), space="MNI"), labels)
        for index, own in enumerate(samples)
    ]
    scores = [accuracy(fit(people[start : start + 4], QUICK), people[start - 1]) for start in range(21)]
    assert abs(np.mean(scores) - 0.5) < 0.07


def test_advice_leaves_out_what_the_data_have(labelled):
    model, new = split(labelled(participants=6, classes=2, anatomy="common", signal=0))
    notes = " ".join(note for one in new for note in model.decode(one.participant).notes)
    assert "--calibration-run" in notes and "common space" not in notes


def test_a_fitted_alignment_applies_to_further_runs_without_looking_at_them(labelled):
    model, (one,) = split(labelled(participants=5, runs=5, signal=2))
    early, late = one.take(one.participant.runs < 3), one.take(one.participant.runs >= 3)
    alignment, last = model.align(early.participant, early.labels), late.participant.runs == 4
    together = alignment.transform(late.participant)
    assert (np.array(model.classes)[together.argmax(1)] == late.labels).mean() > 0.8
    np.testing.assert_allclose(alignment.transform(late.participant.take(last)), together[last], atol=1e-3)


def test_a_film_without_labels_aligns_other_samples(labelled):
    people = labelled(data="bold", film=300, order="shared", signal=2)
    blind = [Labelled(one.participant, unknown_labels(len(one.labels))) for one in people]
    model = fit(blind[:3], QUICK)
    assert model.classes == model.seen == ()
    first, new = (model.decode(people[index].participant).embedding for index in (0, 3))
    assert np.corrcoef(first.ravel(), new.ravel())[0, 1] > 0.06  # unaligned, about 0 +- 0.02


@pytest.mark.parametrize("design", [{}, {"anatomy": "common"}, {"film": 120, "data": "bold"}])
def test_the_voxel_map_decodes_another_run(labelled, design):
    model, (one,) = split(labelled(participants=5, runs=4, signal=2, **design))
    early, late = one.take(one.participant.runs < 3), one.take(one.participant.runs == 3)
    voxels, matrix = model.voxel_map(early.participant, early.labels)
    samples = late.participant.samples[np.ix_(late.has_class, np.isin(late.participant.voxels, voxels))]
    coordinates = (samples - samples.mean(0)) @ matrix
    assert matrix.shape == (len(voxels), len(model.dimensions))
    assert (np.array(model.classes)[coordinates[:, :3].argmax(1)] == late.labels[late.has_class]).mean() > 0.7


def test_voxels_are_matched_by_index_and_chosen_on_training_data(labelled):
    people = labelled(participants=5, anatomy="common", shared_anatomy=0.8, signal=2)
    model, (one,) = split(people, settings=replace(QUICK, keep_voxels=30))
    assert set(model.voxels) == set(rank_voxels(people[:4])[:30])
    turned = replace(
        one.participant, samples=one.participant.samples[:, ::-1], voxels=one.participant.voxels[::-1]
    )
    np.testing.assert_allclose(
        model.decode(turned).embedding, model.decode(one.participant).embedding, atol=2e-2
    )
    with pytest.raises(UsageError, match="common space"):
        check_training(labelled(), replace(QUICK, keep_voxels=30))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "estimates"}, "response estimates"),
        ({"space": "elsewhere"}, "--common-space no"),
        ({"shared": None}, "--shared-task"),
    ],
)
def test_a_model_refuses_data_that_it_does_not_fit(labelled, change, message):
    model, (one,) = split(labelled(anatomy="common", data="bold", film=30, runs=1), 3)
    with pytest.raises(DataError, match=message):
        model.decode(replace(one.participant, **change))
    with pytest.raises(DataError, match="--mask"):
        model.decode(replace(one.participant, voxels=one.participant.voxels + 10**6))


def test_training_needs_two_classes(labelled):
    with pytest.raises(DataError, match="single class"):
        fit(labelled(classes=1), QUICK)


def test_a_fixed_encoder_needs_class_evidence(labelled):
    with pytest.raises(UsageError, match="anchor"):
        check_training(labelled(), MethodSettings(preset="paper", encoder="smoothing"))


@pytest.mark.parametrize(("design", "message"), [({"runs": 2}, "only 12 usable"), ({"voxels": 10}, "voxels")])
def test_the_published_encoder_needs_rank_d(labelled, design, message):
    with pytest.raises(DataError, match=f"(?s){message}.*--dimensions"):
        check_training(labelled(**design), MethodSettings(preset="paper"))


def test_a_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert resolve_device("auto") == "cpu"
    with pytest.raises(UsageError, match="--device cpu"):
        resolve_device("cuda")
