"""Checks that need all selected participants. They warn or refuse, and never change what is read."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ocl_cli.bids.loading.plan import Plan
from ocl_cli.bids.loading.recording import Summary
from ocl_cli.bids.loading.stimulus import part_numbers
from ocl_cli.bids.metadata.calibration import Answer
from ocl_cli.bids.metadata.labels import REST, plain_name
from ocl_cli.bids.query.names import same_value
from ocl_cli.errors import DataError, NoMatchError
from ocl_cli.findings import Problems, Remarks, listed
from ocl_cli.limits import check_classes
from ocl_cli.settings.inputs import InputSettings


@dataclass(frozen=True)
class Outline:
    """The little that is kept of a plan."""

    summary: Summary
    conditions: frozenset[str]
    tasks: frozenset[str]
    calibrates: bool
    shared_parts: tuple[int, ...]
    shared_steps: frozenset[float]


def outline(plan: Plan) -> Outline:
    """Keep what the checks need."""
    return Outline(
        plan.summary(),
        frozenset(name for run in plan.runs for name in run.conditions),
        frozenset(run.scan.task for run in plan.runs),
        bool(plan.calibration.any()),
        tuple(part_numbers([run.scan for run in plan.shared])),
        frozenset(round(run.signal.timing.step, 4) for run in plan.shared if run.signal),
    )


def check_together(
    outlines: Sequence[Outline],
    inputs: InputSettings,
    answers: Sequence[Answer],
    is_everybody: bool,
    remarks: Remarks,
) -> None:
    """With `is_everybody`, nobody was left unselected: what none of them has does not exist."""
    problems = Problems()
    with problems.gather():
        _check_conditions(outlines, inputs, is_everybody, remarks)
    with problems.gather():
        _check_shared(outlines, inputs, remarks)
    with problems.gather():
        _check_calibration(outlines, inputs, answers if is_everybody else (), remarks)
    with problems.gather():
        _check_kinds([one.summary for one in outlines], remarks)
    problems.raise_any()


def _check_conditions(
    outlines: Sequence[Outline], inputs: InputSettings, is_everybody: bool, remarks: Remarks
) -> None:
    classes = sorted({name for one in outlines for name in one.summary.classes})
    check_classes(len(classes))
    have = {name for one in outlines for name in one.conditions}
    unknown = (
        {plain_name(name) for name in inputs.conditions} - have - ({REST} if inputs.rest_as_class else set())
    )
    if have and unknown:
        message = f"No event has the --conditions {listed(sorted(unknown))}, only {listed(sorted(have))}."
        if is_everybody:
            raise NoMatchError(message)
        remarks.warn(message)
    spellings = defaultdict(list)
    for name in classes:
        spellings[unicodedata.normalize("NFKC", name).casefold().lstrip("0").rstrip(".")].append(name)
    for names in spellings.values():
        if len(names) > 1:
            remarks.warn(
                f"{listed(names)} are different classes. If they are one, use --condition-map OLD=NEW."
            )
    if "NA" in classes:
        remarks.warn(
            "NA is taken as a class. If it means no label, write n/a, or use --condition-map NA=n/a."
        )


def _check_shared(outlines: Sequence[Outline], inputs: InputSettings, remarks: Remarks) -> None:
    if inputs.shared_task is None:
        return
    lacking = [one.summary.name for one in outlines if not one.shared_parts]
    if len(lacking) == len(outlines):
        raise NoMatchError(
            f"--shared-task {inputs.shared_task} matches no BOLD series in the selected space."
        )
    if lacking:
        remarks.warn(f"Participants {listed(lacking)} lack the shared task {inputs.shared_task}.")
    if len({one.shared_parts for one in outlines if one.shared_parts}) > 1:
        remarks.warn(
            f"Participants have different runs of {inputs.shared_task}; runs are paired by their number."
        )
    steps = sorted({step for one in outlines for step in one.shared_steps})
    if len(steps) > 1 and inputs.shared_step is None:
        remarks.warn(
            f"The shared task has TRs of {listed(steps)} s, and only volumes that coincide are paired. "
            f"--shared-step {steps[-1]:g} uses all of them."
        )


def _check_calibration(
    outlines: Sequence[Outline], inputs: InputSettings, answers: Sequence[Answer], remarks: Remarks
) -> None:
    names = [one.summary.name for one in outlines]
    if inputs.calibration_task:
        task = inputs.calibration_task.removeprefix("task-")
        lacking = [one.summary.name for one in outlines if task not in one.tasks]
        if len(lacking) == len(outlines):
            raise NoMatchError(f"--calibration-task {task} matches no image in the selected space.")
        if lacking:
            remarks.warn(f"Participants {listed(lacking)} lack the calibration task {task}.")
    if inputs.calibration_run and not any(one.calibrates for one in outlines):
        raise NoMatchError(f"--calibration-run {' '.join(inputs.calibration_run)} matches no selected run.")
    for answer in answers:
        if not any(same_value(answer.participant, name) for name in names):
            remarks.warn(f"{answer.table.path} has labels for an unknown sub-{answer.participant}.")
    if inputs.calibration_labels and not any(one.calibrates for one in outlines):
        remarks.warn(f"{inputs.calibration_labels} gives no trial_type for any selected participant.")


def _check_kinds(summaries: Sequence[Summary], remarks: Remarks) -> None:
    kinds = {summary.kind: summary.name for summary in summaries}
    if len(kinds) > 1:
        examples = listed(f"{kind} (sub-{name})" for kind, name in kinds.items())
        raise DataError(f"Participants have different kinds of samples: {examples}. Choose one with --input.")
    spaces = {summary.space: summary.name for summary in summaries if summary.space}
    if len(spaces) > 1:
        remarks.warn(
            f"Participants {listed(spaces.values(), 5)} have different grids, so no voxels correspond. "
            "Within one MNI space, --resample MM gives everybody the same grid."
        )
