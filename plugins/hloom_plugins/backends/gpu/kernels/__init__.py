"""Kernel generators. Each emits kernels and returns True, or declines and emits nothing."""

from hloom_plugins.backends.gpu.kernels import loops, scans, sorts, updates
from hloom_plugins.backends.gpu.site import Site

_GENERATORS = (
    updates.dynamic_update,
    updates.scatter,
    updates.select_and_scatter,
    scans.generate,
    sorts.generate,
    loops.generate,
)


def generate(site: Site) -> bool:
    """The first generator to accept wins."""
    return any(generator(site) for generator in _GENERATORS)
