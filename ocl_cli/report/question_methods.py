"""The methods paragraph's sentences on own decoders, controlled columns, groups and measures, and time."""

from ocl_cli.evaluation.analyses.effects import MOTION, PERMUTATIONS
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.searchlight.decoder import PENALTY
from ocl_cli.report.phrases import joined, plain_words


def own_decoder(experiment: Experiment) -> list[str]:
    """In place of the alignment and the folds."""
    places, start = (
        experiment.places,
        "Each participant was decoded from their own data, leaving out one run at a time",
    )
    decoder = (
        "by a linear discriminant with a shrunk covariance. Voxels were standardised, and weighted by the "
        "variance of their class means in the training runs"
    )
    if places.spheres:
        decoder = (
            f"in a sphere of {places.radius:g} mm radius around each voxel or vertex, by a linear "
            f"discriminant of standardised samples with {PENALTY} added to its covariance's diagonal"
        )
    sentences = [f"{start}, {decoder}."]
    if any(one.participant.kind == "volumes" for one in experiment.cohort.values()):
        width = experiment.settings.smoothing_width
        sentences.append(
            f"The test run's evidence was averaged over time, with a Gaussian of {width:g} s SD."
        )
    return sentences


def own_test(results: Results) -> str:
    """In place of the test across participants."""
    statistic = "The statistic was the balanced accuracy of the decoder, refitted without the voxel weights."
    if results.unit == "spheres":
        statistic = "A sphere's statistic was the agreement of its class means between runs."
    group = (
        " The group was tested by the participants' mean under the same permutations, and the prevalence was "
        "estimated from the number who passed (after Ince et al., 2021)."
    )
    return (
        f"Each participant's labels were permuted {results.our_tests['group'].draws} times within runs, by "
        f"whole events or blocks. {statistic}{group * (not results.is_single_case)}"
    )


def further_questions(experiment: Experiment, results: Results) -> list[str]:
    """What `--control-for`, `--compare`, `--covariates` and `--time-window` did."""
    evaluation, sentences = experiment.evaluation, []
    if evaluation.control_for:
        sentences.append(
            f"To control for {joined([plain_words(name) for name in evaluation.control_for])}, its effect "
            "was regressed out of each run, and a random subset of events was scored in which all classes "
            "were equally frequent at each of its levels."
        )
    if columns := [plain_words(name) for name in experiment.people.columns if name != MOTION]:
        sentences.append(
            f"The participants' scores were related to {joined(columns)} in one linear model, with sandwich "
            f"standard errors and {PERMUTATIONS:,} permutations (Freedman and Lane, 1983)."
            + " For this, every model was trained on equally many participants of each group."
            * experiment.refits_groups
            + " The variance of group differences was doubled."
            * bool(evaluation.compare and not results.is_within)
        )
    if times := experiment.times:
        frozen = (
            ", and each decoder was also frozen and tested at every other time, in runs that it had not seen"
        )
        sentences.append(
            "For time-resolved decoding, the nuisance regressors were fitted jointly with one response for "
            f"each event, and only their part was removed. The signal was interpolated at {len(times)} times "
            f"from {times[0]:g} to {times[-1]:g} s after each onset. The analysis was repeated at each"
            f"{frozen * evaluation.generalise}."
            + " The permutation test was corrected over time by the maximum statistic."
            * results.is_tested
        )
    return sentences
