"""Hand-written calls of LAPACK, whose arrays lie against guard pages."""

import numpy as np
import pytest

import hloom
from hloom import hlo
from hloom_plugins.libraries import batches


def module(target, operands, result, **settings):
    """Operands lie by columns, as native calls need them to."""
    shapes = [hlo.parse_shape(text) for text in operands.split()]
    shapes = [x.with_layout((0, 1)) if x.rank == 2 else x for x in shapes]
    values = (f"{k} = {ord(v)} : ui8" if isinstance(v, str) else f"{k} = {v}" for k, v in settings.items())  # fmt: skip
    call = hlo.custom_call(
        f"lapack_{target}_ffi",
        *(hlo.parameter(*pair) for pair in enumerate(shapes)),
        shape=hlo.parse_shape(result),
        backend_config=f"{{{', '.join(values)}}}",
        operand_layout_constraints=f"{{{', '.join(map(str, shapes))}}}",
    )
    return hlo.Module("m", hlo.Computation("main", call))


TRSM = {"side": "L", "uplo": "L", "trans_x": "N", "diag": "N"}
SVD = "(f32[9,4], f32[4], f32[9,4], f32[4,4], s32[])"
MISTAKES = [
    ("spotrf", "f32[2,900]", "(f32[2,900], s32[])", {"uplo": "L"}, r"operands must be \(f32\[2,2\]\)"),
    ("spotrf", "f32[900,900]", "(f32[2,2], s32[])", {"uplo": "L"}, "results must be"),
    ("zpotrf", "f32[90,90]", "(f32[90,90], s32[])", {"uplo": "L"}, r"must be \(c128\[90,90\]\)"),
    ("spotrf", "f32[4,4]", "f32[4,4]", {"uplo": "L"}, "results must be"),
    ("spotrf", "f32[4,4]", "(f32[4,4], s32[])", {}, "must set uplo"),
    ("spotrf", "f32[4,4]", "(f32[4,4], s32[])", {"uplo": "Q"}, "uplo must be 76 : ui8"),
    ("spotrf", "f32[4,4]", "(f32[4,4], s32[])", {"uplo": 76}, "uplo must be 76 : ui8"),
    ("spotrf", "f32[4]", "(f32[4], s32[])", {"uplo": "L"}, "rank 2 or more"),
    ("spotrf", "(f32[4,4])", "(f32[4,4], s32[])", {"uplo": "L"}, "rank 2 or more"),
    ("sgetrf", "", "(f32[4,4], s32[])", {}, "takes 1 array"),
    ("sgetrf", "f32[90,90]", "(f32[90,90], s32[1], s32[])", {}, "results must be"),
    ("sgetrf", "f32[4,4]", "(f32[4,4], s32[4], s32[])", {"uplo": "L"}, "must set nothing"),
    ("sorgqr", "f32[4,9] f32[4]", "f32[4,9]", {}, "cannot hold"),
    ("sorgqr", "f32[9,4] f32[5]", "f32[9,4]", {}, "cannot hold 5 reflectors"),
    ("strsm", "f32[2,2] f32[90,2]", "f32[90,2]", TRSM, "operands must be"),
    ("strsm", "f32[5,2,2] f32[2,2]", "f32[2,2]", TRSM, "operands must be"),
    ("sgesdd", "f32[9,4]", SVD, {"mode": "A"}, r"results must be .*f32\[9,9\]"),
    ("sgesdd", "f32[9,4]", SVD, {"mode": "O"}, "mode must be"),
    ("sgtsv", "f32[2] f32[2] f32[2] f32[90,1]", "(f32[2], f32[2], f32[2], f32[90,1], s32[])", {}, "operands must be"),
    ("ssyevd", "f32[9,9]", "(f32[9,9], f32[1], s32[])", {"mode": "V", "uplo": "L"}, "results must be"),
]  # fmt: skip


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize(("target", "operands", "result", "settings", "message"), MISTAKES)
def test_a_call_that_does_not_fit_is_refused(target, operands, result, settings, message, backend):
    wrong = module(target, operands, result, **settings)
    arguments = hloom.evaluator.random_arguments(wrong)
    with pytest.raises(hloom.InvalidHloError, match=f"call of lapack_{target}_ffi: .*{message}"):
        hloom.compile(wrong, backend=backend)(*arguments)


@pytest.mark.parametrize(("letter", "x", "r"), [("s", "f32", "f32"), ("z", "c128", "f64")])
@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 300), (300, 1), (70, 60), (30, 200), (200, 30)])
@pytest.mark.parametrize("mode", "ASN")
def test_the_workspace_suits_each_kind_of_svd(letter, x, r, m, n, mode, monkeypatch):
    monkeypatch.setattr("hloom_plugins.libraries.lapack._routine", None)
    k = min(m, n)
    u, v = (m, n) if mode == "A" else (k, k)
    result = f"({x}[{m},{n}], {r}[{k}], {x}[{m},{u}], {x}[{v},{n}], s32[])"
    svd = module(f"{letter}gesdd", f"{x}[{m},{n}]", result, mode=mode)
    (a,) = hloom.evaluator.random_arguments(svd)
    _, values, *_, info = hloom.compile(svd, flags={"cpu_guard_pages": "after"})(a)
    assert info == 0
    np.testing.assert_allclose(values, np.linalg.svd(a, compute_uv=False), rtol=1e-3)


def test_a_workspace_beyond_32_bits_is_left_to_scipy():
    n = 1 << 25
    call = module("sgeqrf", f"f32[1,{n}]", f"(f32[1,{n}], f32[1])").entry.root
    assert batches.kernel_for("geqrf", "sgeqrf", call) is None
