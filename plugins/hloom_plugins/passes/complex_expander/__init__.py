"""Split complex numbers into real parts, so that kernels never meet one."""

import hloom
from hloom import hlo


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("complex-expander", expand_complex)


def expand_complex(module: hlo.Module) -> None:
    """Compute on the real and imaginary parts of complex arrays."""
    if any(x.dtype.is_complex for c in module.computations for x in c.instructions):
        from hloom_plugins.passes.complex_expander.splitting import split_module

        split_module(module)
