"""Progress bars."""

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def progress(title: str, items: Iterable[Any] | None = None, verbose: Any = "auto", **settings: Any) -> Any:
    """A bar that shows once the work has taken a second, and by default only on a terminal."""
    return tqdm(items, title, disable=None if verbose == "auto" else not verbose, delay=1, leave=False, **settings)
