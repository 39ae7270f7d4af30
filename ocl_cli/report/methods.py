"""The methods paragraph: what this evaluation did, with its references."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ocl_cli import __version__
from ocl_cli.bids.derivatives.folder import OCL_REFERENCE
from ocl_cli.evaluation.cross_validation.tasks import METHODS, methods_for
from ocl_cli.evaluation.experiment import Experiment
from ocl_cli.evaluation.results import Results
from ocl_cli.evaluation.searchlight.decoder import PENALTY
from ocl_cli.evaluation.significance import ALLOWANCE, exchanges_by_run
from ocl_cli.method.planning import has_linear_map
from ocl_cli.method.voxels import common_space
from ocl_cli.participant import Participant
from ocl_cli.report.phrases import joined, plain_words
from ocl_cli.report.question_methods import further_questions, own_decoder, own_test
from ocl_cli.report.target_text import target_method, target_test
from ocl_cli.settings.evaluation import TrialSettings
from ocl_cli.settings.inputs import InputSettings

REFERENCES = {
    "Abraham et al., 2014": "Abraham, A., et al. (2014). Machine learning for neuroimaging with "
    "scikit-learn. Frontiers in Neuroinformatics, 8, 14.",
    "Chen et al., 2015": "Chen, P.-H., et al. (2015). A reduced-dimension fMRI shared response model. "
    "Advances in Neural Information Processing Systems, 28.",
    "Freedman and Lane, 1983": "Freedman, D., and Lane, D. (1983). A nonstochastic interpretation of "
    "reported significance levels. Journal of Business & Economic Statistics, 1, 292-298.",
    "Guntupalli et al., 2018": "Guntupalli, J. S., Feilong, M., and Haxby, J. V. (2018). A computational "
    "model of shared fine-scale structure in the human connectome. PLoS Computational Biology, 14, e1006120.",
    "Haufe et al., 2014": "Haufe, S., et al. (2014). On the interpretation of weight vectors of linear "
    "models in multivariate neuroimaging. NeuroImage, 87, 96-110.",
    "Haxby et al., 2011": "Haxby, J. V., et al. (2011). A common, high-dimensional model of the "
    "representational space in human ventral temporal cortex. Neuron, 72, 404-416.",
    "Holm, 1979": "Holm, S. (1979). A simple sequentially rejective multiple test procedure. "
    "Scandinavian Journal of Statistics, 6, 65-70.",
    "Ince et al., 2021": "Ince, R. A. A., et al. (2021). Bayesian inference of population prevalence. "
    "eLife, 10, e62461.",
    "Paszke et al., 2019": "Paszke, A., et al. (2019). PyTorch: an imperative style, high-performance deep "
    "learning library. Advances in Neural Information Processing Systems, 32.",
    "Pedregosa et al., 2011": "Pedregosa, F., et al. (2011). Scikit-learn: machine learning in Python. "
    "Journal of Machine Learning Research, 12, 2825-2830.",
    "Schölkopf et al., 2000": "Schölkopf, B., et al. (2000). New support vector algorithms. "
    "Neural Computation, 12, 1207-1245.",
    "Westfall and Young, 1993": "Westfall, P. H., and Young, S. S. (1993). Resampling-Based Multiple "
    "Testing: Examples and Methods for p-Value Adjustment. Wiley.",
    "Yousefnezhad, 2025": OCL_REFERENCE,
}
SOFTWARE = (
    "The software builds on nilearn (Abraham et al., 2014), scikit-learn (Pedregosa et al., 2011) and "
    "PyTorch (Paszke et al., 2019)."
)


@dataclass(frozen=True)
class Methods:
    """A paragraph that a paper can start from."""

    text: str

    @property
    def references(self) -> list[str]:
        """Those that the text cites."""
        return [reference for key, reference in REFERENCES.items() if key in self.text]

    @property
    def markdown(self) -> str:
        """The content of CITATION.md. Names that a user chose are in it as plain words."""
        return "\n".join(
            ["# Methods", "", self.text, "", "## References", "", *(f"- {r}" for r in self.references), ""]
        )


def describe_methods(
    experiment: Experiment, results: Results, inputs: InputSettings, read: Collection[str]
) -> Methods:
    """Each step that was taken adds its sentences. `read` names the files that were read."""
    sentences = _data(experiment, inputs, read)
    if results.is_within:
        sentences += target_method(experiment, results) if results.target else own_decoder(experiment)
    else:
        sentences += (
            _spheres(experiment, inputs) if results.unit == "spheres" else _method(experiment, results)
        )
        sentences.append(_folds(experiment, results.tables["search"]))
    if inputs.where_flags:
        sides = [plain_words(text or "the other levels") for text in (inputs.train_where, inputs.test_where)]
        sentences.append(
            f"For cross-decoding, every method was fitted on events with {sides[0]}, frozen, and scored on "
            f"those with {sides[1]}. A run with both was left out of the participant's fit while it "
            "was tested."
        )
    elif inputs.test_flags:
        unit = "task" if inputs.test_task else "session"
        sentences.append(
            f"For cross-decoding, every method was fitted without the test {unit} and then frozen. The test "
            "runs were only cleaned and centred, and they alone were scored."
        )
    if not results.ours.empty:
        sentences += _checks(experiment, results) + further_questions(experiment, results)
    if "films" in set(results.whole["studies"].study):
        sentences.append(
            "For time-segment matching, participants were aligned on the first half of the film, and each "
            "segment of nine volumes in the second half was matched to the training participants' mean. "
            "Inter-subject correlation after alignment is each voxel's correlation with its prediction from "
            "the training participants' second halves."
        )
    if "film" in results.our_tests:
        starts = ", and again with a transient at the start of each run left in place"
        sentences.append(
            "The mean matching accuracy was ranked among those with each participant's series circularly "
            f"shifted in time{starts * ('film design' in results.our_tests)}; the variance of the null "
            "distribution was doubled, because folds share training data."
        )
    return Methods(" ".join([*sentences, SOFTWARE]))


def proportions_prior(results: Results, settings: TrialSettings) -> str:
    """Which of the scored methods had the prior, and which had not."""
    names = list(results.whole["scores"].method.unique())
    having = [name for name in names if METHODS[name].expects_proportions(settings)]
    lacking = [name for name in names if name not in having]
    return (
        f"The training participants' class proportions served as a prior for {joined(having) or 'no method'}"
        + (f", but not for {joined(lacking)}." if having and lacking else ".")
    )


def _data(experiment: Experiment, inputs: InputSettings, read: Collection[str]) -> list[str]:
    """The participants, the region, and how samples were made."""
    participants = [one.participant for one in experiment.cohort.values()]
    counts, kind = [len(participant.voxels) for participant in participants], participants[0].kind
    size = f"{min(counts):,}" + f" to {max(counts):,}" * (min(counts) < max(counts))
    data = "Response estimates" if kind == "estimates" else "BOLD series"
    space = "a common space" if common_space(participants) else "their own spaces"
    whose = f"{len(participants)} participants, in {space}," if participants[1:] else "one participant"
    sentences = [
        f"{data} of {whose} were analysed with ocl {__version__}.",
        f"The region was {_region(inputs, read)} ({size} voxels).",
    ]
    if inputs.smooth:
        sentences.append(f"Images were smoothed with a Gaussian of {inputs.smooth:g} mm FWHM.")
    if inputs.resample:
        sentences.append(f"Images were resampled to {inputs.resample:g} mm voxels.")
    if kind != "estimates":
        sentences += _cleaning(inputs, read) + _samples(experiment, inputs, kind)
    if any(participant.rest for participant in participants):
        sentences += _connectivity(participants, inputs) + _cleaning(inputs, read) * (kind == "estimates")
    return sentences


def _connectivity(participants: Sequence[Participant], inputs: InputSettings) -> list[str]:
    found = [one.rest for one in participants if one.rest]
    count = len({target for rest in found for target in rest.targets.tolist()})
    task, atlas = plain_words(str(inputs.rest_task)), plain_words(Path(str(inputs.connectivity_targets)).name)
    return [
        f"For the {len(found)} participants who had the task {task}, functional connectivity was computed as "
        f"each voxel's Pearson correlation with the mean time courses of {count} regions of the atlas "
        f"{atlas}, over the usable volumes of all cleaned runs of that task.",
        "Target regions that overlapped the analysed region were left out.",
    ]


def _cleaning(inputs: InputSettings, read: Collection[str]) -> list[str]:
    removed = ["a linear trend", *[f"drifts below {inputs.high_pass} Hz"] * bool(inputs.high_pass)]
    if any("confounds" in name for name in read) and inputs.confounds != ("none",):
        is_motion = inputs.confounds in ((), ("motion",))
        removed.append("six motion parameters" if is_motion else "the selected confounds")
    sentences = [f"In one regression per run, {joined(removed)} {'were' if removed[1:] else 'was'} removed."]
    if inputs.censor_fd or inputs.censor_dvars or "scrubbing" in inputs.confounds:
        sentences.append("High-motion volumes were censored.")
    return sentences


def _samples(experiment: Experiment, inputs: InputSettings, kind: str) -> list[str]:
    timing = "convolved with the SPM haemodynamic response" if inputs.hrf == "spm" else "taken as boxcars"
    shifted = f"shifted by {inputs.onset_shift:g} s and " * bool(inputs.onset_shift)
    estimate = "by least squares" if inputs.event_estimates == "least-squares" else "as its volumes' mean"
    samples = (
        f"each event's response was estimated {estimate}" if kind == "events" else "each volume was a sample"
    )
    return [f"Events were {shifted}{timing}, and {samples}."] if experiment.has_labels else []


def _region(inputs: InputSettings, read: Collection[str]) -> str:
    if not inputs.mask_image:
        return "the brain mask" if any("_mask." in name for name in read) else "every voxel that varied"
    name, *labels = (plain_words(word) for word in (inputs.mask_image.name, *inputs.mask_label))
    return (
        f"{joined(labels)} of the atlas {name}"
        if labels
        else f"the {'atlas' if inputs.regions else 'mask'} {name}"
    )


def _encoder(settings: TrialSettings, results: Results) -> str:
    """How the encoder began and whether it was trained, from the models themselves."""
    if settings.encoder != "ocl":
        return (
            "No encoder was used."
            if settings.encoder == "none"
            else "Smoothing in time replaced the encoder."
        )
    models = list(results.models.values())
    start = (
        "the shipped OCL_zero, pretrained on synthetic data"
        if settings.init == "zero"
        else "supplied weights"
    )
    if not all(model["pretrained"] for model in models):
        start = "random weights"
    tuned = sum(len(model["history"]) > 1 for model in models)
    training = (
        "was trained on the training participants, as far as validation showed a gain"
        + " in some folds" * (tuned < len(models))
    )
    return f"The encoder started from {start}, and {training if tuned else 'was not trained further'}."


def _network(settings: TrialSettings) -> list[str]:
    """Which network was used, and how it departs from the paper."""
    if not settings.published:
        adapted = (
            "Its layers were a variant that adapts class evidence to each participant, by attention across "
            "their runs with the training participants' class geometry as its values."
        )
        return [adapted] * (settings.encoder == "ocl")
    size = "its published size" if settings.size == "paper" else "less than its published size"
    repairs = {
        "positions started at a random volume": settings.chosen("positions") == "rolled",
        "the target network followed the online one": settings.chosen("target_rate") is not None,
        "the SVM was fitted on the target network": settings.chosen("svm_on") == "target",
    }
    made = [repair for repair, is_made in repairs.items() if is_made]
    exceptions = f", except that {joined(made)}" if made else ""
    return [f"The published network was used at {size}{exceptions}."]


def _method(experiment: Experiment, results: Results) -> list[str]:
    """The alignment, the encoder and the classifier."""
    start = "Participants were aligned with Orthogonal Contrastive Learning (Yousefnezhad, 2025)"
    used = sorted({name for cell in results.ours.evidence for name in cell.split(", ") if name})
    if has_linear_map(experiment.settings):
        evidence = f" (evidence: {joined(used)})" * bool(used)
        start += f", preceded by an anchoring step that is not part of the published method{evidence}"
    sentences = [f"{start}."]
    if count := experiment.settings.keep_voxels:
        sentences.append(f"In each fold, the best {count:,} voxels were chosen on the training participants.")
    if results.predictions:
        if results.target:
            sentences += target_method(experiment, results)
        else:
            sentences += [*_network(experiment.settings), _encoder(experiment.settings, results)]
            sentences.append("Classes were decoded with a nu-SVM (Schölkopf et al., 2000).")
        calibrated = any(one.known is not None for one in experiment.cohort.values())
        sentences.append(
            "A held-out participant's unlabelled samples entered their alignment; their labels did not"
            + (", but for calibration samples, which were never scored." if calibrated else ".")
        )
    if results.unit == "regions" and results.target:
        sentences.append(
            f"Each of {len(results.ours) - 1} regions was analysed by itself, and then all together."
        )
    elif results.unit == "regions":
        sentences.append(
            f"Each of {len(results.ours) - 1} regions was analysed by itself. To combine them, their class "
            "evidence and that of all their voxels at once was summed, with non-negative weights fitted on "
            "cross-fitted training participants."
        )
    return sentences


def _folds(experiment: Experiment, search: pd.DataFrame) -> str:
    """The cross-validation, and the search within it."""
    evaluation = experiment.evaluation
    scheme = "leaving out one participant at a time"
    if evaluation.by_site:
        scheme = f"holding out whole sites, in {len(experiment.folds)} folds"
    elif evaluation.folds:
        scheme = f"{evaluation.folds}-fold cross-validation over participants"
    if search.empty:
        return f"Performance was estimated by {scheme}, with settings that were not searched."
    points = search[search.method == "ocl"].settings.nunique()
    return (
        f"Performance was estimated by {scheme}. Within each fold, settings were chosen among "
        f"{max(points, 1)} candidates on the training participants alone."
    )


def _spheres(experiment: Experiment, inputs: InputSettings) -> list[str]:
    settings, places = experiment.settings, experiment.places
    has_prior = settings.proportions == "training" and not inputs.test_flags
    sentences = [
        f"A sphere of {places.radius:g} mm radius (on a surface, along its edges) was placed around each of "
        f"{len(places.spheres or ()):,} voxels or vertices. In each, standardised samples were decoded by a "
        f"linear discriminant of the training participants, with {PENALTY} added to its covariance's "
        f"diagonal{' and their class proportions as a prior' * has_prior}."
    ]
    if any(one.participant.kind == "volumes" for one in experiment.cohort.values()):
        sentences.append(
            "A held-out participant's volumes were first averaged over time, with a Gaussian of "
            f"{settings.smoothing_width:g} s SD."
        )
    return sentences


def _checks(experiment: Experiment, results: Results) -> list[str]:
    sentences, controls = [], results.tables["controls"].query("control != 'design'")
    kinds = methods_for(results.is_within, bool(results.target))
    doubled = ", with the variance doubled because folds share training data" * (not results.is_within)
    compared = [kinds[name] for name in results.whole["comparisons"].method]
    if others := [one.description + f" ({one.citation})" * bool(one.citation) for one in compared]:
        sentences.append(f"On the same folds and samples, it was compared with: {'; '.join(others)}.")
    if others and not results.is_single_case:
        sentences.append(
            "Scores were compared by paired t-tests and sign-flip permutation tests over participants"
            f"{doubled}, and corrected for their number (Holm, 1979)."
        )
    if results.unit != "spheres" and not (results.is_within or results.target):
        sentences.append(proportions_prior(results, experiment.settings))
    if results.unit == "regions" and not results.is_single_case:
        sentences.append(
            f"Regions were compared by paired t-tests over participants{doubled}, and "
            "corrected by the largest |t| under sign flips."
        )
    data = {
        "noise": "with the data replaced by white noise before any cleaning",
        "permuted": "with each participant's labels independently permuted within runs, by whole events",
    }
    if used := [data[name] for name in controls.control.unique()]:
        folds = results.whole["scores"].query("control != 'none'").fold.nunique()
        outcome = "At least one control lay" if controls.flagged.any() else "No control lay"
        sentences.append(
            f"All methods were run again{f', in {folds} folds,' * (not results.is_within)} "
            f"{', and '.join(used)}. {outcome} above chance."
        )
    if results.is_tested:
        sentences += _tests(experiment, results)
    if experiment.evaluation.maps and results.unit == "mask":
        sentences.append(
            "Maps show each voxel's correlation with the decoded probability of a class (after "
            "Haufe et al., 2014)."
        )
    return sentences


def _tests(experiment: Experiment, results: Results) -> list[str]:
    tests, people = results.our_tests, list(experiment.cohort.values())
    unit = "sites" if experiment.evaluation.by_site else "participants"
    scheme = "independently for each participant"
    if results.unit != "spheres" and any(map(exchanges_by_run, people)):
        scheme += ", and for each scored run where there were calibration labels"
    elif people[0].participant.tested is not None:
        scheme += ", in the test runs alone"
    sentences = [
        f"To test against chance, {unit} were put in order and predicted from earlier ones only. Their mean "
        f"score was ranked among {tests['group'].draws:,} permutations of the class names, drawn {scheme}"
        + ("." if results.unit == "spheres" else ", with ties broken by the predictions' confidence.")
    ]
    if results.is_within or results.target:
        sentences = [target_test(experiment, results) if results.target else own_test(results)]
    if experiment.leans_on_confidence and "strength" in tests:
        sentences.append(
            "With two classes and so few participants, that test had a fifth of the significance level, and "
            "a sign-flip test of the agreement between participants' class differences had the rest."
        )
    if "design" in tests:
        kept = (
            "the estimates' onsets and durations explained in each run, and had the signs of its residuals "
            "flipped"
            if people[0].participant.kind == "estimates"
            else "a common, habituating response, a start-of-run transient and any recorded head motion "
            "explained in each run, and had its whitened residuals permuted"
        )
        sentences.append(
            f"A cross-validated score was also ranked among those of {tests['design'].draws} refitted "
            f"surrogate studies (after Freedman and Lane, 1983), whose gain over chance counted up to "
            f"{ALLOWANCE} times. Each kept what {kept}. Above all surrogates, p was taken from Student's "
            "distribution. The larger of the two tests' p-values was reported."
        )
    if "patterns" in tests:
        sentences.append(
            "Shared class patterns were tested by the inner products between participants' class means, "
            "after removing each class's multiple of the common response"
            f"{' and discounting what the design explained' * ('design' in experiment.controls)}, against "
            f"{tests['patterns'].draws:,} random sign flips."
        )
    if results.unit != "mask":
        regions = (
            "All regions, and their combination, met the same draws, and the step-down maximum statistic"
        )
        spheres = "All spheres met the same draws, and the maximum statistic"
        sentences.append(
            f"{regions if results.unit == 'regions' else spheres} controlled the family-wise error rate "
            "(Westfall and Young, 1993)."
        )
    return sentences
