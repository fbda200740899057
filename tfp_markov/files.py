"""Writes files and folders so that a failure leaves what was there."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError


@contextmanager
def replacing(path: Any) -> Iterator[Path]:
    """A draft path with the same name, which takes the place of `path` once the block has ended well."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as folder:
        draft, old = Path(folder, Path(path).name or target.name), Path(folder, ".old")
        yield draft
        for new in (draft, *draft.rglob("*")):  # a private file stays private
            if (earlier := target / new.relative_to(draft)).exists() and earlier.is_dir() == new.is_dir():
                shutil.copymode(earlier, new)
        if draft.is_dir() and target.is_dir():  # one folder cannot replace another in a single move
            os.replace(target, old)
        try:
            os.replace(draft, target)
        except BaseException:
            if old.exists():
                os.replace(old, target)
            raise
