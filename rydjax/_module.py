"""The base of the modules whose methods every call uses many times."""

from typing import TYPE_CHECKING

import equinox as eqx


class Module(eqx.Module):
    """Methods are plain ones. Equinox would build a pytree for each lookup, which adds up to more
    than a small evolution takes."""

    if not TYPE_CHECKING:
        __getattribute__ = object.__getattribute__
