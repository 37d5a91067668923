"""Convolution calls as cuDNN graphs, through NVIDIA's front end."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import hloom
from hloom import hlo
from hloom.hlo import DType
from hloom_plugins.backends.gpu.cuda import libraries
from hloom_plugins.backends.gpu.device import Routine
from hloom_plugins.backends.gpu.matmuls import allows_tf32
from hloom_plugins.convolution import Activation, Addend, ConvCall, Kind, Role

_TYPES = {
    DType.F16: "HALF",
    DType.BF16: "BFLOAT16",
    DType.F32: "FLOAT",
    DType.F64: "DOUBLE",
    DType.S8: "INT8",
    DType.S32: "INT32",
}
_SCRATCH_ALIGNMENT = 256  # More than the arena promises.


@functools.cache
def front_end() -> Any:
    for name in ("cudart", "nvrtc", "cublasLt", "cudnn"):  # It looks for these by name alone.
        libraries.shared_library(name)
    return libraries.module("cudnn")


def version() -> str:
    return str(front_end().backend_version_string())


class Cudnn:
    """`where` holds a device's handle, or a description of one to plan for without it."""

    def __init__(self, **where: Any) -> None:
        self._where = where
        self._graphs: dict[tuple[str, bool], _Graph | None] = {}

    @staticmethod
    def on_stream(stream: int) -> Cudnn:
        cudnn = front_end()
        try:
            handle = cudnn.create_handle()
            cudnn.set_stream(handle, stream)
        except RuntimeError as error:
            raise hloom.HloomError(f"cuDNN cannot start: {error}") from None
        return Cudnn(handle=handle)

    def routines(
        self, call: ConvCall, *, deterministic: bool, named: str | None = None
    ) -> Iterator[Routine]:
        key = call.signature, deterministic
        if key not in self._graphs:
            try:
                is_known = all(call.shape(role).dtype in _TYPES for role in Role)
                graph = _Graph(call, self._where, deterministic) if is_known else None
            except (front_end().cudnnGraphNotSupportedError, RuntimeError) as error:
                hloom.vlog(1, "cuDNN has no plan for {}: {}", call.signature, error)
                graph = None
            self._graphs[key] = graph
        if graph := self._graphs[key]:
            wanted = (name for name in graph.plans if named in (None, name))
            yield from filter(None, map(graph.routine, wanted))


class _Graph:
    def __init__(self, call: ConvCall, where: dict[str, Any], deterministic: bool) -> None:
        self._cudnn = cudnn = front_end()
        self._call, self._handle = call, where.get("handle")
        dtype = call.operands[0].dtype
        wide = self._type(
            DType.S32 if dtype.is_integer else DType.F32 if dtype.bits < 32 else dtype
        )
        self._graph = graph = cudnn.pygraph(
            io_data_type=self._type(dtype),
            intermediate_data_type=wide,
            compute_data_type=wide,
            **where,
        )
        self._operands: dict[int, Any] = {}
        self._scales: list[tuple[Any, ctypes.c_float]] = []
        self._built: dict[str, Routine | None] = {}

        self._result = self._epilogue(self._convolution())
        dims, strides = self._geometry(call.result, call.kind.roles[2])
        self._result.set_output(True).set_data_type(self._type(call.result.dtype))
        self._result.set_dim(dims).set_stride(strides)
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        barred = _barred_notes(call, deterministic)
        graph.deselect_numeric_notes([getattr(cudnn.numerical_note, note) for note in barred])
        graph.check_support()
        self.plans: dict[str, int] = {}
        for index in range(graph.get_execution_plan_count()):
            self.plans.setdefault(graph.get_plan_name_at_index(index), index)

    def routine(self, name: str) -> Routine | None:
        if name not in self._built:
            try:
                self._graph.build_plan_at_index(index := self.plans[name])
                size = self._graph.get_workspace_size_plan_at_index(index)
                run = functools.partial(self._run, index)
                self._built[name] = Routine(name, run, size and size + _SCRATCH_ALIGNMENT)
            except (self._cudnn.cudnnGraphNotSupportedError, RuntimeError):
                self._built[name] = None  # It is barred, or does not suit this call after all.
        return self._built[name]

    def _run(self, index: int, addresses: Sequence[int]) -> None:
        *_, result, scratch = addresses
        pointers = {tensor: addresses[number] for number, tensor in self._operands.items()}
        pointers |= {tensor: ctypes.addressof(scale) for tensor, scale in self._scales}
        pointers[self._result] = result
        workspace = scratch + -scratch % _SCRATCH_ALIGNMENT
        try:
            self._graph.execute_plan_at_index(pointers, workspace, index, handle=self._handle)
        except (self._cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
            raise hloom.HloomError(f"cuDNN failed: {error}") from None

    def _convolution(self) -> Any:
        call, graph = self._call, self._graph
        window = [hlo.WindowDim()] * (2 - len(call.window)) + list(call.window)
        flips = {w.reversed for w in window if w.size > 1}
        if len(flips) > 1 or any(w.base_dilation > 1 for w in window):
            raise RuntimeError("it takes no base dilation, and no partly reversed window")
        modes = self._cudnn._pybind_module.convolution_mode
        first, second = (
            self._operand(number, *self._geometry(call.operands[number].shape, role))
            for number, role in enumerate(call.kind.roles[:2])
        )
        ways = {Kind.BACKWARD_INPUT: graph.conv_dgrad, Kind.BACKWARD_FILTER: graph.conv_wgrad}
        return ways.get(call.kind, graph.conv_fprop)(
            first,
            second,
            pre_padding=[w.low for w in window],
            post_padding=[w.high for w in window],
            stride=[w.stride for w in window],
            dilation=[w.dilation for w in window],
            convolution_mode=modes.CONVOLUTION if True in flips else modes.CROSS_CORRELATION,
        )

    def _epilogue(self, value: Any) -> Any:
        """In the one order for which cuDNN has precompiled kernels."""
        call, config, graph = self._call, self._call.config, self._graph
        if call.kind is not Kind.FUSED_FORWARD:
            return value
        dims, strides = self._geometry(call.result, Role.OUTPUT)
        value = self._scaled(value.set_dim(dims).set_stride(strides), config.conv_result_scale)
        if Addend.SIDE_INPUT in config.addends:
            side = self._operand(3, *self._geometry(call.operands[3].shape, Role.OUTPUT))
            value = graph.add(value, self._scaled(side, config.side_input_scale))
        features, ones = dims[1], [1] * (len(dims) - 2)
        step = features if strides[1] == 1 else 1
        bias = self._operand(2, [1, features, *ones], [features, 1, *(step for _ in ones)])
        value = graph.bias(value, bias)
        return graph.relu(value) if config.activation_mode is Activation.RELU else value

    def _scaled(self, value: Any, scale: float) -> Any:
        if scale == 1:
            return value
        ones = [1] * max(len(self._call.window) + 2, 4)
        factor = self._graph.tensor(
            dim=ones, stride=ones, data_type=self._type(DType.F32), is_pass_by_value=True
        )
        self._scales.append((factor, ctypes.c_float(scale)))
        return self._graph.mul(value, factor)

    def _operand(self, number: int, dims: list[int], strides: list[int]) -> Any:
        dtype = self._type(self._call.operands[number].dtype)
        self._operands[number] = self._graph.tensor(dim=dims, stride=strides, data_type=dtype)
        return self._operands[number]

    def _geometry(self, shape: hlo.Shape, role: Role) -> tuple[list[int], list[int]]:
        """cuDNN lists dimensions as NCHW, with at least two spatial ones, whatever the layout."""
        batch, feature, spatial = role.dimensions(self._call.labels)
        order = [batch, feature, *spatial]
        dims, strides = [shape.dims[d] for d in order], [shape.strides[d] for d in order]
        while len(dims) < 4:
            strides.insert(2, dims[2] * strides[2] if len(dims) > 2 else dims[1] * strides[1])
            dims.insert(2, 1)
        return dims, strides

    def _type(self, dtype: DType) -> Any:
        return getattr(self._cudnn.data_type, _TYPES[dtype])


def _barred_notes(call: ConvCall, deterministic: bool) -> Iterator[str]:
    is_f32 = call.operands[0].dtype is DType.F32
    if deterministic:
        yield "NONDETERMINISTIC"
    if is_f32:
        yield "DOWN_CONVERT_INPUTS"
    if not allows_tf32(call.precision):
        yield from ("WINOGRAD", "FFT", "REDUCED_PRECISION_REDUCTION")
        if is_f32:
            yield "TENSOR_CORE"
