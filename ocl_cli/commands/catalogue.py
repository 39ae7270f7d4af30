"""The commands: their arguments, their groups of settings, and the workflow that each one calls."""

import os
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from ocl_cli.progress import Progress
from ocl_cli.settings.base import Settings, without_none
from ocl_cli.settings.commands import (
    AlignSettings,
    ClassifySettings,
    MergeSettings,
    ParticipantSettings,
    SuggestSettings,
    TerminalSettings,
)
from ocl_cli.settings.evaluation import EvaluationSettings
from ocl_cli.settings.inputs import InputSettings
from ocl_cli.settings.method import MethodSettings
from ocl_cli.settings.network import NetworkSettings
from ocl_cli.settings.pretraining import PretrainingSettings
from ocl_cli.settings.running import RunSettings
from ocl_cli.settings.simulation import SimulationSettings

Group = TypeVar("Group", bound=Settings)
Summary = dict[str, Any]


@dataclass(frozen=True)
class Option:
    """One setting as the command line offers it."""

    declared: Field
    kind: Any
    """The declared type without `| None`."""
    section: str


@dataclass(frozen=True)
class Command:
    """What one command takes."""

    name: str
    help: str
    arguments: tuple[str, ...]
    own_groups: Mapping[str, type[Settings]]
    """By their heading in the help."""
    run: Callable[["Invocation", Progress], Summary]
    levels: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    """Settings of its groups that mean nothing to this command, and are not offered."""

    @property
    def groups(self) -> Mapping[str, type[Settings]]:
        return {**self.own_groups, "Running": RunSettings, "Printing": TerminalSettings}

    @cached_property
    def options(self) -> dict[str, Option]:
        return {
            declared.name: Option(declared, without_none(group.types()[declared.name]), section)
            for section, group in self.groups.items()
            for declared in fields(group)
            if declared.name not in self.unused
        }


@dataclass(frozen=True)
class Invocation:
    """A parsed command line."""

    command: Command
    paths: tuple[Path, ...]
    level: str | None
    values: Mapping[str, Any]
    """The settings that were given, by flag or in the config file."""
    words: tuple[str, ...]
    warnings: tuple[str, ...] = ()

    def settings(self, group: type[Group]) -> Group:
        return group.from_dict(self.values)

    @property
    def running(self) -> RunSettings:
        return self.settings(RunSettings)

    @property
    def terminal(self) -> TerminalSettings:
        return self.settings(TerminalSettings)

    @property
    def out_dir(self) -> Path:
        return self.settings(MergeSettings).out or self.paths[-1]

    @property
    def is_main_process(self) -> bool:
        """False in the further processes that torchrun starts."""
        return self.command.name != "pretrain" or os.environ.get("RANK", "0") == "0"

    def analysis(self) -> dict[str, Any]:
        """The arguments that all workflows on a data set take."""
        return {
            "bids_dir": self.paths[0],
            "out_dir": self.out_dir,
            "inputs": self.settings(InputSettings),
            "method": self.settings(MethodSettings),
            "running": self.running,
            "participants": self.settings(ParticipantSettings).participants,
        }


def _align(call: Invocation, progress: Progress) -> Summary:
    from ocl_cli.workflows.align import align, align_group

    if call.level == "group":
        return align_group(**call.analysis(), progress=progress)
    return align(**call.analysis(), options=call.settings(AlignSettings), progress=progress)


def _classify(call: Invocation, progress: Progress) -> Summary:
    from ocl_cli.workflows.classify import classify

    return classify(**call.analysis(), options=call.settings(ClassifySettings), progress=progress)


def _suggest(call: Invocation, progress: Progress) -> Summary:
    from ocl_cli.workflows.suggest import suggest

    return suggest(**call.analysis(), options=call.settings(SuggestSettings), progress=progress)


def _evaluate(call: Invocation, progress: Progress) -> Summary:
    from ocl_cli.workflows.evaluate import evaluate

    return evaluate(**call.analysis(), evaluation=call.settings(EvaluationSettings), progress=progress)


def _pretrain(call: Invocation, progress: Progress) -> Summary:
    from ocl_cli.workflows.pretrain import pretrain

    network, pretraining = call.settings(NetworkSettings), call.settings(PretrainingSettings)
    return pretrain(call.out_dir, network, pretraining, call.running, progress)


def _merge(call: Invocation, progress: Progress) -> Summary:
    from ocl_cli.workflows.merge import merge

    return merge(call.paths, call.out_dir, call.running, progress)


def _simulate(call: Invocation, progress: Progress) -> Summary:
    from ocl_cli.workflows.simulate import simulate

    return simulate(call.out_dir, call.settings(SimulationSettings), call.running, progress)


def _demo(call: Invocation, progress: Progress) -> Summary:
    from ocl_cli.workflows.demo import demo

    return demo(call.out_dir, call.settings(MethodSettings), call.running, progress)


def _on_data(
    name: str, help: str, own: type[Settings], run: Callable[[Invocation, Progress], Summary], *levels: str
) -> Command:
    groups: dict[str, type[Settings]] = {
        "Participants": ParticipantSettings,
        f"Options of {name}": own,
        "Input": InputSettings,
        "Method": MethodSettings,
    }
    return Command(name, help, ("BIDS_DIR", "OUT_DIR", "|".join(levels)), groups, run, levels)


COMMANDS = {
    command.name: command
    for command in (
        _on_data(
            "align",
            "Write each participant's embeddings; at group level, fit the model.",
            AlignSettings,
            _align,
            "participant",
            "group",
        ),
        _on_data(
            "classify",
            "Predict each participant with a model that never saw their labels.",
            ClassifySettings,
            _classify,
            "participant",
        ),
        _on_data(
            "evaluate",
            "Cross-validate against baselines and controls, and write a report.",
            EvaluationSettings,
            _evaluate,
            "group",
        ),
        _on_data(
            "suggest",
            "Rank the samples that are most worth labelling.",
            SuggestSettings,
            _suggest,
            "participant",
        ),
        Command(
            "merge",
            "Combine models that were trained at separate sites.",
            ("MODEL...",),
            {"Output": MergeSettings},
            _merge,
            unused=("name", "work_dir"),
        ),
        Command(
            "pretrain",
            "Train the encoder on synthetic data, as a start for --init.",
            ("OUT_DIR",),
            {"Network": NetworkSettings, "Pretraining": PretrainingSettings},
            _pretrain,
            unused=("name",),
        ),
        Command(
            "simulate",
            "Write a synthetic BIDS data set with fMRIPrep-style derivatives.",
            ("OUT_DIR",),
            {"Study": SimulationSettings},
            _simulate,
            unused=("name", "work_dir", "device"),
        ),
        Command(
            "demo",
            "Simulate a study, then align, classify and evaluate it.",
            ("OUT_DIR",),
            {"Method": MethodSettings},
            _demo,
        ),
    )
}

LAUNCHER_COMMANDS = {"participant": COMMANDS["align"], "group": COMMANDS["evaluate"]}
"""What `ocl BIDS_DIR OUT_DIR LEVEL` means."""

LAUNCHER_OPTIONS = {name: option for c in LAUNCHER_COMMANDS.values() for name, option in c.options.items()}
