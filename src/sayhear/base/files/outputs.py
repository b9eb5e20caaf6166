"""A file that the user names for a command's result. It may replace sayhear's own earlier one, and no other."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayhear.base.errors import SayhearError
from sayhear.base.files.folders import require_writable
from sayhear.base.files.marks import is_sealed, seal
from sayhear.base.files.scratch import replacing


def require_replaceable(path: Path, force: bool = False) -> None:
    """Refuse, before any work is done, a path that cannot be written or whose file is the user's."""
    if path.exists() and not path.is_file():
        found = "a folder" if path.is_dir() else "no regular file"
        raise SayhearError(f"{path}: is {found}; give the name of a file to write")
    require_writable(Path(os.path.realpath(path)).parent, path)
    if not force and path.is_file() and path.stat().st_size and not is_sealed(path):
        raise SayhearError(
            f"{path}: exists already, and sayhear did not write it or it was changed since; "
            "choose another place, or add --force to replace it"
        )


@contextmanager
def output_file(path: Path, force: bool = False) -> Iterator[Path]:
    """Yield a scratch path. Once the block ends well, that file is marked as sayhear's and takes the place of `path`.

    Put `BLANK_MARK` in a comment at the file's start or end, if its format has comments.
    """
    require_replaceable(path, force)
    target = Path(os.path.realpath(path))  # a link keeps pointing at the output
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as partial:
            yield partial
            seal(partial)
            require_replaceable(path, force)  # the work may have taken hours
            if target.exists():
                partial.chmod(target.stat().st_mode & 0o777)  # a private file stays private
    except OSError as error:
        if error.filename not in (None, str(target), str(target.parent)):
            raise
        raise SayhearError(
            f"{path}: cannot be written ({error.strerror}); check the free space, or choose another place"
        ) from None
