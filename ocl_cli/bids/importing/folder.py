"""The folder of an import: which files are its own, and how another import takes their place.

A new data set is written to a temporary folder inside it, which is renamed to `STAGED` once it is complete.
Until its files have all moved in, no command reads the data set, and the next import finishes the move.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ocl_cli.atomic import atomic_folder, move_files, remove_leftovers, write_json, writing
from ocl_cli.bids.derivatives import read_entry
from ocl_cli.bids.derivatives.ownership import checksum, files_in
from ocl_cli.bids.importing.samples import open_image, read_image
from ocl_cli.bids.query.foreign import STAGED
from ocl_cli.errors import OclError, OutputError
from ocl_cli.findings import Remarks, listed
from ocl_cli.locks import locked

_RECORD = Path("code", "import.json")
_DESCRIPTIONS = ("dataset_description.json", ".bidsignore")
"""They do not depend on the data, so no import has to replace what the user made of them."""


class _NothingNewError(Exception):
    """Discards the temporary folder."""


class ImportFolder:
    """A new or empty folder, or one that holds an import."""

    def __init__(self, root: Path, remarks: Remarks) -> None:
        self._root, self._staged, self._remarks = root, root / STAGED, remarks
        is_import = _recorded(root) or self._staged.is_dir()
        if not is_import and root.exists() and (not root.is_dir() or any(root.glob("[!.]*"))):
            raise OutputError(f"{root} holds something that is not an import. Give a new or empty folder.")

    def check_inputs(self, inputs: Iterable[Path]) -> None:
        """Refuse to read, by whatever path, a file that this import would replace."""
        own = {
            os.path.realpath(self._root / name) for name in _recorded(self._root) | _recorded(self._staged)
        }
        if shared := [path for path in inputs if os.path.realpath(path) in own]:
            raise OutputError(
                f"The import in {self._root} holds {listed(shared, 3)}, so importing into it would destroy "
                "the input. Give a new folder."
            )

    def fill(self, write: Callable[[Path], None], about: Mapping[str, Any], overwrite: bool) -> None:
        """Have `write` make the data set in an empty folder, and move it in unless it is there already."""
        is_new = not self._root.exists()
        try:
            with locked(self._staged):
                remove_leftovers(self._root.resolve())
                try:
                    self._move_in()
                    with suppress(_NothingNewError), atomic_folder(self._staged) as new:
                        write(new)
                        self._prepare(new, about, overwrite)
                    self._move_in()
                finally:
                    self._move_in()  # A move that a signal cut short is finished.
        finally:
            if is_new:
                with suppress(OSError):
                    self._root.rmdir()

    def _prepare(self, new: Path, about: Mapping[str, Any], overwrite: bool) -> None:
        """Make sure that the new data set is wanted and harms nothing, and give it its record."""
        root, earlier = self._root, _recorded(self._root)
        files = {name: checksum(new / name) for name in files_in(new)}
        if earlier and not overwrite:
            if not self._has_same_data(new, files, earlier):
                raise OutputError(f"{root} holds another import. Give --overwrite, or a new folder.")
            if edited := [name for name in earlier if not self._is_as_written(name, earlier)]:
                self._remarks.warn(
                    f"{root} holds this import already. You have since edited or deleted "
                    f"{listed(edited, 5)}, and that stays so."
                )
            raise _NothingNewError
        for name in _DESCRIPTIONS:
            if os.path.lexists(root / name) and not self._is_as_written(name, earlier):
                (new / name).unlink()
        foreign = [root / name for name in files if name not in earlier and name not in _DESCRIPTIONS]
        folders = {root / folder for name in files | earlier for folder in Path(name).parents}
        foreign += [one for one in sorted(folders) if not (one.is_dir() and self._holds(one))]
        if in_the_way := [path for path in foreign if os.path.lexists(path)]:
            raise OutputError(
                f"The import needs the place of {listed(in_the_way, 5)}, which ocl did not write. "
                "Move that away, or give a new folder."
            )
        write_json(new / _RECORD, {**about, "Files": files})

    def _has_same_data(self, new: Path, files: dict[str, str], earlier: dict[str, str]) -> bool:
        """Sidecars and the headers of images do not count, as they vary with the version of ocl."""
        names = [name for name in files | earlier if name.startswith("sub-") and not name.endswith(".json")]
        return all(
            files.get(name) == earlier.get(name) or _are_equal_images(new / name, self._root / name)
            for name in names
        )

    def _move_in(self) -> None:
        """Replace the earlier import by a staged one. Wherever this is cut short, it can be run again."""
        if not self._staged.is_dir():
            return
        # The earlier files are gone before the record moves, so a staged folder without one replaces none.
        earlier, files = _recorded(self._root), _recorded(self._staged)
        replaced = [
            name for name in earlier if files and (name not in files or (self._staged / name).exists())
        ]
        present = [name for name in replaced if os.path.lexists(self._root / name)]
        if edited := [name for name in present if not self._is_as_written(name, earlier)]:
            folders = (self._root / "code" / f"edited-{number}" for number in count(1))
            kept = next(
                folder for folder in folders if not any(os.path.lexists(folder / name) for name in edited)
            )
            self._remarks.warn(f"You had edited {listed(edited, 5)}. Your versions are now in {kept}.")
            with writing(kept):
                for name in edited:
                    os.renames(self._root / name, kept / name)
        move_files(self._staged, self._root, replaced)

    def _is_as_written(self, name: str, digests: dict[str, str]) -> bool:
        path = self._root / name
        return path.is_file() and self._holds(path) and checksum(path) == digests.get(name)

    def _holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self._root.resolve())


def _recorded(root: Path) -> dict[str, str]:
    """The digest of each file that an import wrote, by its path below `root`."""
    files = read_entry(root / _RECORD, "Files")
    return {name: files[name] for name in files if not Path(name).anchor and ".." not in Path(name).parts}


def _are_equal_images(first: Path, second: Path) -> bool:
    with suppress(OclError):
        is_alike = open_image(first).grid.matches(open_image(second).grid)
        return is_alike and np.array_equal(read_image(first), read_image(second), equal_nan=True)
    return False
