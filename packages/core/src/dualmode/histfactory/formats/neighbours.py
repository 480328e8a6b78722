"""Finds the files that a model's file names, though their paths are often stale."""

import filecmp
import os
from pathlib import Path, PureWindowsPath

from dualmode.errors import InputError

_FOLDERS_ABOVE = 3


def find_file(written: str, *naming: Path) -> Path:
    """Finds the file that a `written` path means.

    `naming` is the file that holds the path, and then any that named that file.

    ROOT and Combine start from the working directory, so that comes first. The usual one is the file's own
    folder or one above it. Last come the ends of the path, for files that have been moved together.
    """
    if "://" in written:
        raise InputError(
            f"{written!r} is a URL, and dualmode fetches nothing; download it, and give its path"
        )
    path = Path(PureWindowsPath(written).as_posix())
    folders = [Path(os.path.abspath(file)).parent for file in naming]
    relative = [above / path for folder in folders for above in (folder, *folder.parents[:_FOLDERS_ABOVE])]
    ends = [folder.joinpath(*path.parts[first:]) for first in range(1, len(path.parts)) for folder in folders]
    places = list(dict.fromkeys(Path(os.path.abspath(each)) for each in (path, *relative, *ends)))
    found = [place for place in places if os.path.isfile(place)]
    if not found:
        raise InputError(
            f"can't find {written!r}; put it in one of these places: {', '.join(map(str, places))}"
        )
    if found[0] == places[0] and not path.is_absolute() and found[0] not in relative:
        rival = next((place for place in found if place in relative), None)
        if rival and not filecmp.cmp(found[0], rival, shallow=False):
            raise InputError(
                f"{written!r} could be {found[0]} or {rival}, which differ; give its whole path, or work in "
                "the folder of the one that you mean"
            )
    return found[0]
