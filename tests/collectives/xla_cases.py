"""A script: save modules for so many devices, each with its arguments and XLA's results."""

import functools
import pickle
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import mlir
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import xla_client

import hloom
from hloom import evaluator

REDUCERS = """
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }
"""


def written(replicas, partitions, *ops):
    """A module that returns each of these ops of `x`."""
    lines = "\n".join(f"r{i} = {op}" for i, op in enumerate(ops))
    text = f"""HloModule written, replica_count={replicas}, num_partitions={partitions} {REDUCERS}
        ENTRY main {{
          x = f32[4,8] parameter(0)
          y = f32[4,8] negate(x)
          {lines}
          ROOT results = tuple({", ".join(f"r{i}" for i in range(len(ops)))})
        }}"""
    return str(hloom.parse(text)), replicas, partitions


def each_op(size, groups):
    return (
        f"f32[4,8] all-reduce(x), {groups}, to_apply=add",
        f"f32[4,{8 * size}] all-gather(x), {groups}, dimensions={{1}}",
        f"f32[4,{8 // size}] reduce-scatter(x), {groups}, dimensions={{1}}, to_apply=add",
        f"f32[{4 // size},8] reduce-scatter(x), {groups}, dimensions={{0}}, to_apply=max",
    )


def written_cases(n):
    ids = "u32[] replica-id()", "u32[] partition-id()"
    yield (
        "replicas",
        written(
            n,
            1,
            *each_op(n, "replica_groups={}"),
            *ids,
            f"f32[4,8] all-to-all(x), replica_groups=[1,{n}]<=[{n}], dimensions={{1}}",
            "f32[4,8] collective-permute(x), source_target_pairs={{0,0},{1,1}}",
            "f32[4,8] collective-permute(y), source_target_pairs={{1,0}}",
        ),
    )
    if n == 2:
        return
    everywhere = "channel_id=1, use_global_device_ids=true, replica_groups="
    # The way to XLA is through StableHLO, which has one mesh, and loses the order of its devices.
    spellings = "{{3,0},{1,2}}", "[2,2]<=[2,2]T(1,0)", "mesh['a'=4] {'a':(1)2}"
    yield (
        "spellings",
        written(
            1,
            4,
            *(
                f"f32[8,8] all-gather(x), {everywhere}{groups}, dimensions={{0}}"
                for groups in spellings
            ),
            *each_op(4, everywhere + "mesh['a'=4] {'a':(2)2,'a':(1)2}"),
            *each_op(2, everywhere + spellings[0]),
        ),
    )
    yield (
        "uneven groups",
        written(
            4,
            1,
            "f32[4,8] all-reduce(x), replica_groups={{2},{0,3,1}}, to_apply=add",
            "f32[4,8] all-reduce(x), replica_groups={{2},{0,3,1}}, to_apply=max",
        ),
    )
    yield (
        "replicas of partitions",
        written(
            2,
            2,
            *ids,
            *each_op(2, "replica_groups={{1,0}}"),
            *each_op(4, "channel_id=1, replica_groups={{1,0}}"),
            *each_op(2, everywhere + "{{0,3},{2,1}}"),
            "(f32[4,8], f32[4,8]) all-to-all(x, y), replica_groups={{1,0}}",
            "(f32[4,8], f32[4,8]) all-to-all(x, y), channel_id=2, replica_groups={{0,1}}",
            "f32[4,8] collective-permute(x), source_target_pairs={{0,1}}",
            "f32[4,8] collective-permute(x), channel_id=3, source_target_pairs={{0,1}}",
        ),
    )


def run_written(text, replicas, partitions):
    devices = jax.devices()[: replicas * partitions]
    options = xla_client.CompileOptions()
    options.num_replicas, options.num_partitions = replicas, partitions
    options.device_assignment = xla_client.DeviceAssignment.create(
        np.arange(len(devices)).reshape(replicas, partitions)
    )
    build = options.executable_build_options
    build.use_spmd_partitioning = partitions > 1
    build.debug_options.xla_disable_hlo_passes = "spmd-partitioner"  # It is per device already.
    proto = xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    executable = devices[0].client.compile_and_load(
        mlir.hlo_to_stablehlo(proto), xla_client.DeviceList(tuple(devices)), options
    )
    arguments = [evaluator.random_arguments(hloom.parse(text), d.id) for d in devices]
    sharding = NamedSharding(Mesh(devices, "i"), P("i"))
    x = jax.device_put(np.concatenate([x for (x,) in arguments]), sharding)
    results = executable.execute_sharded([x]).disassemble_into_single_device_arrays()
    return text, arguments, [[np.asarray(r[d.id]) for r in results] for d in devices]


def partitioned_layers(x, w, *, mesh):
    y = lax.with_sharding_constraint(jnp.tanh(x @ w), NamedSharding(mesh, P("b", "a")))
    z = lax.with_sharding_constraint(y * 2, NamedSharding(mesh, P(None, ("b", "a"))))
    gradient = jax.grad(lambda w: jnp.sum(jax.nn.softmax(x @ w) ** 2))(w)
    return y.sum(0), jnp.roll(z, 1, 1), jnp.cumsum(y, 0), jnp.argmax(y, 1), gradient


def types(x, _):
    whole = (x * 40).astype(jnp.int32)
    with_nan = x.at[0, 0].set(jnp.where(lax.axis_index("a") == 1, jnp.nan, 0))
    arrays = [
        whole.astype(t) for t in (jnp.int8, jnp.uint16, jnp.uint32, jnp.bfloat16, jnp.float16)
    ]
    arrays += [whole, x + 2j * x]
    return (
        lax.psum(arrays, ("a", "b")),
        lax.pmax(arrays[:-1], ("a", "b")),
        lax.pmin(arrays[2], "a"),
        lax.all_gather([*arrays, x > 0, with_nan, x[:0]], "a", axis=1),
        lax.psum_scatter(arrays, "a", tiled=True),
    )


def loops(x, w):
    def step(state):
        count, x = state
        x = lax.ppermute(x, "a", [(0, 1), (1, 0)]) * 0.5 + lax.pmean(x, ("a", "b")) * w.mean()
        return count + 1, lax.cond(count % 2, lambda: lax.psum(x, "a"), lambda: x + 1)

    return (lax.while_loop(lambda state: lax.pmax(state[0], "a") < 20, step, (0, x))[1],)


def dumped_cases(n, dumps):
    mesh = Mesh(np.array(jax.devices()[:n]).reshape(2, -1), ("a", "b"))
    specs = P("a", "b"), P("b", None)
    manual = functools.partial(
        jax.shard_map, mesh=mesh, in_specs=specs, out_specs=P(("a", "b")), check_vma=False
    )
    functions = {
        "layers": functools.partial(partitioned_layers, mesh=mesh),
        "types": manual(types),
        "loops": manual(loops),
    }
    random = np.random.default_rng(0)
    arguments = [
        jax.device_put(random.normal(size=(8, 8)).astype("f4"), NamedSharding(mesh, spec))
        for spec in specs
    ]
    for name, function in functions.items():
        folder = Path(dumps, f"{name}{n}")
        options = {"xla_dump_to": str(folder), "xla_dump_hlo_pass_re": "spmd-partitioning"}
        jitted = jax.jit(function, keep_unused=True, compiler_options=options)
        results = jax.tree.leaves(jitted(*arguments))
        per_device = [
            [[np.asarray(x.addressable_data(d)) for x in arrays] for d in range(n)]
            for arrays in (arguments, results)
        ]
        for stage in "after_spmd-partitioning", "cpu_after_optimizations.txt":
            (path,) = folder.glob(f"*{stage}*")
            yield f"{name}, {stage.removesuffix('.txt')}", (path.read_text(), *per_device)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    for n in 2, 4:
        cases = {name: run_written(*case) for name, case in written_cases(n)}
        with tempfile.TemporaryDirectory() as dumps:
            cases |= dumped_cases(n, dumps)
        Path(sys.argv[1], f"cases{n}.pickle").write_bytes(pickle.dumps(cases))
