"""Whether the runs of `--test-task` or `--test-session` suit an alignment that is fitted on the others."""

from collections.abc import Mapping, Sequence

from ocl_cli.bids.loading.recording import Summary
from ocl_cli.bids.query.scans import Scan
from ocl_cli.bids.query.selection import Selection
from ocl_cli.errors import DataError, NoMatchError
from ocl_cli.findings import Remarks, listed
from ocl_cli.imaging.images import ImageSeries
from ocl_cli.settings.inputs import InputSettings


def check_grids(selection: Selection, series: Mapping[Scan, ImageSeries], inputs: InputSettings) -> None:
    """A frozen map belongs to its voxels, so a test run is not interpolated unless `--resample` asks."""
    first = selection.main[0]
    for scan in selection.tested:
        own, fitted = series[scan].grid, series[first].grid
        is_resampled = inputs.resample and "space" in scan.entities and scan.format == "NIfTI"
        if not fitted.matches(own) and not is_resampled:
            raise DataError(
                f"{scan.file.path} has another grid ({own.name}) than {first.file.path.name} "
                f"({fitted.name}), on which the alignment is fitted. {inputs.test_flags} needs the same "
                "voxels in both: preprocess them to one grid or, within one space, give --resample MM."
            )


def check_tested(summaries: Sequence[Summary], inputs: InputSettings, remarks: Remarks) -> None:
    """Refuse test runs that nobody has, or that show none of the fitted classes."""
    if not inputs.test_flags:
        return
    lacking = [one.name for one in summaries if not one.tested_samples]
    if len(lacking) == len(summaries):
        raise NoMatchError(
            f"{inputs.test_flags} matches no image of the space, resolution and kind (BOLD or response "
            "estimates) that the alignment is fitted on. Check its name, and --space."
        )
    if lacking:
        remarks.warn(f"Participants {listed(lacking)} have no run of {inputs.test_flags}, so get no score.")
    fitted = {name for one in summaries for name in one.classes}
    tested = {name for one in summaries for name in one.tested_classes}
    if fitted and tested and not fitted & tested:
        raise DataError(
            f"{inputs.test_flags} has the classes {listed(sorted(tested))}, but the fitted runs have "
            f"{listed(sorted(fitted))}: none in common.\nMatch them with --condition-map or --label-column."
        )
