"""Writes files whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """A temporary path of the same name, which takes the place of `path` if the block succeeds."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}, because its folder does not exist. Create the folder first.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}, because it is a folder or a device. Give a file's name.")
    with tempfile.TemporaryDirectory(prefix=".tfp-markov-", dir=target.parent) as folder:
        temporary = Path(folder, Path(path).name)
        yield temporary
        temporary.replace(target)
