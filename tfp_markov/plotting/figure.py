"""A figure that pyplot does not keep, so that it needs no screen and no closing."""

import io
from typing import Any

from matplotlib.figure import Figure


class Picture(Figure):
    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=self.dpi, pil_kwargs={"compress_level": 3})
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()

    def show(self, *args: Any, **kwargs: Any) -> None:
        """Opens a window."""
        from matplotlib import pyplot

        pyplot.figure(self)
        pyplot.show()
