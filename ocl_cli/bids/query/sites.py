"""Sites: several data sets, or a column of participants.tsv."""

import re
from pathlib import Path

from ocl_cli.bids.metadata.labels import plain_name
from ocl_cli.bids.metadata.tables import read_table
from ocl_cli.bids.query.layout import Dataset, find_dataset
from ocl_cli.bids.query.names import unpadded
from ocl_cli.errors import DataError, MissingInputError, UsageError
from ocl_cli.participant import UNKNOWN
from ocl_cli.settings.inputs import InputSettings


def find_datasets(bids_dir: Path, inputs: InputSettings) -> list[Dataset]:
    """The main data set and those of `--dataset`. An entry for the main one only names its site."""
    main_site = bids_dir.resolve().name
    further: dict[str, Path] = {}
    for item in inputs.dataset:
        named = re.fullmatch(r"([^=/\\]+)=(.+)", item)
        folder = Path(named[2] if named else item).expanduser()
        site = named[1] if named else re.sub("[^A-Za-z0-9]", "", folder.resolve().name)
        if not re.fullmatch("[A-Za-z0-9]+", site):
            raise UsageError(f"--dataset {item}: a site's name has only letters and digits, as in siteB=DIR.")
        if folder.resolve() == bids_dir.resolve():
            main_site = site
        elif site in further or folder.resolve() in [other.resolve() for other in further.values()]:
            raise UsageError(
                f"--dataset {item} repeats a site's name or folder. Give each once, as SITE=DIR."
            )
        else:
            further[site] = folder
    if main_site in further:
        raise UsageError(f"Two data sets are both the site {main_site}. Name them with --dataset SITE=DIR.")
    main = find_dataset(bids_dir, inputs.raw, inputs.derivatives, main_site if inputs.dataset else None)
    return [main, *(find_dataset(folder, None, None, site, prefix=site) for site, folder in further.items())]


class SiteColumn:
    """Each participant's site, by one data set's participants.tsv. Without the column, the data set's own."""

    def __init__(self, dataset: Dataset, column: str | None) -> None:
        self._default, self._column = dataset.site, column
        self._sites: dict[str, set[str]] | None = None
        options = [root / "participants.tsv" for root in (dataset.raw, *dataset.derivatives)]
        self._path = next((path for path in options if path.is_symlink() or path.exists()), None)
        if column is None or (self._path is None and dataset.site):
            return
        if self._path is None:
            raise MissingInputError(f"--site-column needs {options[0]}, which does not exist.")
        table = read_table(self._path, ("participant_id", column))
        if column in table or not dataset.site:
            self._sites = {}
            for name, site in zip(table.texts("participant_id"), table.texts(column), strict=True):
                self._sites.setdefault(re.sub("(?i)^sub-", "", plain_name(name)), set()).add(plain_name(site))

    def site(self, label: str) -> str | None:
        """The site of the participant with this label. A spreadsheet may have turned 01 into 1."""
        if self._sites is None:
            return self._default
        sites = self._sites.get(label) or self._sites.get(unpadded(label), set())
        if len(sites) != 1 or UNKNOWN in sites:
            problem = "several values" if len(sites) > 1 else "no value"
            raise DataError(
                f"{self._path} has {problem} of {self._column} for sub-{label}. Give each participant one."
            )
        return next(iter(sites))
