"""Run chains of ops block by block, so that their large intermediates stay in the cache."""

import hloom
from hloom import hlo


@hloom.hookimpl
def hloom_add_flags(flags: hloom.Flags) -> None:
    flags.add(
        "chain_block_bytes",
        default=2**23,
        minimum=1,
        help="Size to aim for in one block of a tiled chain's largest intermediate.",
    )
    flags.add(
        "chain_min_bytes",
        default=2**25,
        minimum=1,
        help="Smallest intermediate that is worth tiling a chain for.",
    )
    flags.add(
        "chain_flops_per_byte",
        default=72,
        minimum=1,
        help="Most arithmetic that a tiled chain may do for each byte of traffic that it saves.",
    )


@hloom.hookimpl
def hloom_add_passes(passes: hloom.Passes) -> None:
    passes.add("chain-tiler", tile_chains)


def tile_chains(module: hlo.Module, flags: hloom.Flags) -> None:
    """Turn chains of products with large intermediates into loops over blocks."""
    from hloom_plugins.passes.chain_tiler.chains import find_chains
    from hloom_plugins.passes.chain_tiler.rewriting import tile

    pending = module.executed_computations
    for computation in pending:
        # A loop cuts one dimension. If its blocks are still large, its body is cut along another.
        pending += [tile(chain) for chain in find_chains(computation, flags)]
