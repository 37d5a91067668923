"""The benchmarks keep time as `hloom bench` does."""

from hloom_plugins.tools.bench.timing import race, seconds_of

__all__ = ["race", "seconds_of"]
