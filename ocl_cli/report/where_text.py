"""The verdict and the methods paragraph of regions and of a searchlight."""

from collections.abc import Collection

import pandas as pd

from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.regions.results import RegionResults
from ocl_cli.evaluation.searchlight.decoder import PENALTY
from ocl_cli.evaluation.searchlight.results import SearchlightResults
from ocl_cli.evaluation.significance import EXCHANGES
from ocl_cli.evaluation.statistics import LEVEL
from ocl_cli.findings import listed
from ocl_cli.imaging.atlases import ALL
from ocl_cli.report.methods import (
    SOFTWARE,
    Methods,
    describe_crossing,
    describe_data,
    describe_folds,
    describe_method,
    proportions_prior,
)
from ocl_cli.report.verdict import basis, design_caveat, format_p, joined
from ocl_cli.settings.inputs import InputSettings

Located = RegionResults | SearchlightResults

_NOT_A_DIFFERENCE = "That one {0} passes and another does not is no evidence that they differ."


def where_verdict(results: Located) -> list[str]:
    """The headline first. Alarms are shown apart."""
    if isinstance(results, RegionResults):
        sentences, design = _regions(results), results.combined.design
    else:
        sentences, design = _spheres(results), results.design
    controls = results.tables["controls"]
    plain = list(controls.control[controls.control != "design"].unique())
    if controls.empty:
        sentences.append(
            "No control was run, so nothing shows that these scores come from the brain's response."
        )
    elif plain and not controls.flagged[controls.control != "design"].any():
        sentences.append(f"Nothing lies above chance in the {joined(plain)} control{'s' * (len(plain) > 1)}.")
    return sentences + (design_caveat(design) if "design" not in set(controls.control) else [])


def _headline(results: Located, passed: int, count: int, unit: str, chance: float) -> str:
    level = f"the chance level of {round(chance, 3)}"
    if passed and not results.above_chance:
        return f"{passed:,} of {count:,} {unit} pass the corrected test, but a control raised an alarm."
    if not passed:
        return (
            f"In none of {count:,} {unit} is ocl shown to decode above {level}, corrected for their number."
        )
    return (
        f"ocl decodes held-out participants above {level} in {passed:,} of {count:,} {unit} "
        f"(p < {LEVEL}, corrected for their number)."
    )


def _too_small(smallest: float) -> list[str]:
    text = (
        f"The study is too small to reach p < {LEVEL}: even perfect decoding would give {format_p(smallest)}."
    )
    return [text] * (smallest >= LEVEL)


def _score(row: pd.Series) -> str:
    interval = f"95% interval {row.low:.2f} to {row.high:.2f}"
    return f"{row.balanced_accuracy:.2f} ({interval}, corrected {format_p(row.p)})"


def _regions(results: RegionResults) -> list[str]:
    ours = results.ours[results.ours.region != ALL]
    best, combined = ours.iloc[0], results.ours[results.ours.region == ALL].iloc[0]
    passed, pairs = [name for name in results.found if name != ALL], results.pairs
    sentences = [
        _headline(results, len(passed), len(ours), "regions", best.balanced_chance),
        f"The best region is {best.region}, with a balanced accuracy of {_score(best)}.",
        f"All regions combined score {_score(combined)}.",
        *_too_small(results.combined.our_tests["group"].smallest_p),
    ]
    if len(rivals := pairs[pairs.region == best.region]):
        beaten = rivals.other[rivals.p < LEVEL]
        whom = (
            joined(list(beaten)) if len(beaten) <= 3 else f"{len(beaten)} of the next {len(rivals)} regions"
        )
        sentences.append(
            f"By corrected paired tests, {best.region} is ahead of {whom or 'no other region'}. "
            + _NOT_A_DIFFERENCE.format("region")
        )
    if results.above_chance and not passed:
        sentences[0] += " It does so in all of them combined."
    if results.above_chance:
        first = results.each[results.found[0]]
        sentences += basis(first.evidence, first.ours)
    if results.explained:
        sentences.append(
            f"Above chance, but not above what the design alone gives: {listed(results.explained)}."
        )
    if unsure := [
        n for n in passed if any(one.details["ambiguous"] for one in results.each[n].predictions.values())
    ]:
        sentences.append(
            f"For some participants, whole classes may carry each other's names in: {listed(unsure)}."
        )
    return sentences


def _spheres(results: SearchlightResults) -> list[str]:
    peak = results.peaks.iloc[0]
    sentences = [
        _headline(results, int(results.found.sum()), len(results.spheres), "spheres", results.chance),
        f"The best sphere, at ({peak.x:g}, {peak.y:g}, {peak.z:g}) mm, has a balanced accuracy of "
        f"{_score(peak)}. Being the best of many, that overstates it.",
        *_too_small(results.smallest_p),
    ]
    if results.above_chance:
        sentences.append(
            "It rests on the common space, so it shows that people share class patterns somewhere in such a "
            f"sphere, not at its centre. {_NOT_A_DIFFERENCE.format('sphere')}"
        )
    if count := int(results.explained.sum()):
        sentences.append(f"{count:,} spheres lie above chance, but not above what the design alone gives.")
    return sentences


def where_methods(
    experiment: Experiment, results: Located, inputs: InputSettings, read: Collection[str]
) -> Methods:
    """`read` names the files that were read."""
    sentences, evaluation = describe_data(experiment, inputs, read), experiment.evaluation
    if isinstance(results, RegionResults):
        whole, unit, has_design = results.combined, "regions", "design" in experiment.controls
        sentences += [
            f"Each of {len(results.each) - 1} regions was analysed by itself.",
            *describe_method(experiment, whole),
            "To combine the regions, their class evidence and that of all their voxels at once was summed, "
            "with non-negative weights fitted on cross-fitted training participants.",
            describe_folds(experiment, whole.search),
            proportions_prior(whole, experiment.settings),
            "Regions were compared by paired t-tests over participants, corrected by the largest |t| under "
            "sign flips.",
        ]
    else:
        unit, has_design = "spheres", results.p_design is not None
        has_prior = experiment.settings.proportions == "training" and not inputs.test_flags
        sentences += [
            f"A sphere of {evaluation.searchlight:g} mm radius (on a surface, along its edges) was placed "
            f"around each of {len(results.spheres):,} voxels or vertices. In each, standardised samples were "
            f"decoded by a linear discriminant of the training participants, with {PENALTY} added to its "
            f"covariance's diagonal{' and their class proportions as a prior' * has_prior}.",
        ]
        if any(one.participant.kind == "volumes" for one in experiment.cohort.values()):
            sentences.append(
                "A held-out participant's volumes were first averaged over time, with a Gaussian of "
                f"{experiment.settings.smoothing_width:g} s SD."
            )
        sentences.append(describe_folds(experiment, pd.DataFrame()))
    sentences += describe_crossing(inputs)
    sentences.append(
        f"To test against chance, {'sites' if evaluation.by_site else 'participants'} were put in order and "
        f"predicted from earlier ones only. Their mean score was ranked among {EXCHANGES:,} exchanges of "
        f"class names, independent for each participant and the same in all {unit}, whose largest score "
        "controlled the family-wise error rate (Westfall and Young, 1993)."
    )
    if has_design:
        sentences.append(
            f"Scores were also ranked, with the same correction, among those of {evaluation.surrogates} "
            "refitted surrogates of the design (after Freedman and Lane, 1983), and the larger p-value was "
            "reported."
        )
    names = {"noise": "white noise", "permuted": "labels permuted within runs"}
    if used := [names[name] for name in experiment.controls if name in names]:
        sentences.append(f"As controls, the analysis was repeated on {joined(used)}.")
    return Methods(" ".join([*sentences, SOFTWARE]))
