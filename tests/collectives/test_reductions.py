"""Reductions that XLA's CPU runtime cannot judge, against NumPy on three ranks."""

RANK = '''
import numpy as np, hloom
from hloom.runtime import job

module = hloom.parse("""HloModule reductions
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
min { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] minimum(a, b) }
or { a = pred[] parameter(0)  b = pred[] parameter(1)  ROOT c = pred[] or(a, b) }
hypot { a = f64[] parameter(0)  b = f64[] parameter(1)  aa = multiply(a, a)  bb = multiply(b, b)
        sum = add(aa, bb)  ROOT c = sqrt(sum) }
fused { x = f32[3,5]{0,1} parameter(0)  id = u32[] replica-id()  f = f32[] convert(id)
        ids = f32[3,5]{0,1} broadcast(f)  ROOT y = f32[3,5]{0,1} add(x, ids) }
ENTRY main {
  x = f32[3,5]{0,1} parameter(0)  d = f64[3,5] parameter(1)  n = s8[3,5] parameter(2)
  p = pred[3,5] parameter(3)
  mixed = (f32[3,5]{0,1}, s8[3,5], f64[3,5]) all-reduce(x, n, d), to_apply=add
  least = f32[3,5]{0,1} all-reduce(x), to_apply=min
  any = all-reduce(p), to_apply=or
  length = all-reduce(d), to_apply=hypot
  row = f64[1,5] reduce-scatter(d), dimensions={0}, to_apply=hypot
  shifted = f32[3,5]{0,1} fusion(x), kind=kLoop, calls=fused
  ROOT results = tuple(mixed, least, any, length, row, shifted)
}""")
rank, d = job().rank, np.random.default_rng(0).normal(size=(3, 3, 5))
x, n, p = d.astype("f4"), (d * 50).astype("i1"), d > 1
x[0, 0, 0] = x[1, 0, 1] = x[2, 0, 2] = np.nan
length = np.linalg.norm(d, axis=0)
sums = x.sum(0), n.sum(0, dtype="i1"), d.sum(0)
expected = sums, x.min(0), p.any(0), length, length[rank : rank + 1], x[rank] + np.float32(rank)
for options in {"backend": "interpreter"}, {}, {"flags": {"cpu_guard_pages": "after"}}:
    results = hloom.compile(module, **options)(x[rank], d[rank], n[rank], p[rank])
    print(hloom.evaluator.mismatch(results, expected), flush=True)
'''


def test_nans_mixed_types_layouts_and_reducers_of_ones_own(mpiexec):
    output = mpiexec(3, "-c", "import hloom.evaluator" + RANK)
    assert "".join(output.split()) == "None" * 9
