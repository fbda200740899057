"""Where results go. They appear together once all are complete, and until then nothing does."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .messages import UsageError


def _nearest(folder: Path) -> Path:
    """The folder itself or its closest ancestor that exists."""
    folder = folder.resolve()
    return next(path for path in (folder, *folder.parents) if os.path.lexists(path))


def require_writable(folder: Path, names: Iterable[str], inputs: Iterable[Path | None] = ()) -> None:
    """Refuses at once what would fail, or destroy an input, after the work is done."""
    try:
        tempfile.TemporaryFile(dir=_nearest(folder)).close()
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    for target in (folder / name for name in names):
        if target.exists() and not target.is_file():
            raise UsageError(f"{target} is in the way, and is no ordinary file. Move it, or choose another --out.")
        if target.exists() and any(path and target.samefile(path) for path in inputs):
            raise UsageError(f"The results would overwrite the input {target}. Choose another --out.")


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """An empty folder whose files move into `folder` if the block ends well. Other files there stay."""
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=_nearest(folder)) as name:
        yield Path(name)
        moves = {draft: folder / draft.relative_to(name) for draft in Path(name).rglob("*") if draft.is_file()}
        for parent in {target.parent for target in moves.values()}:
            require_writable(parent, [target.name for target in moves.values() if target.parent == parent])
        with _uninterrupted():
            for draft, target in moves.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                if target.exists():  # a private file stays private
                    shutil.copymode(target, draft)
                draft.replace(target)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Half the files from one run and half from another would be worse than either."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
