"""Building blocks for back ends that generate code.

- `index`, `indexing`, `accesses`: symbolic indices, and where each op reads. No LLVM is involved.
- `kernel`, `values`, `memory`: a typed builder over llvmlite.
- `elementwise`, `math`, `elements`, `loops`: HLO ops as functions from an index to a value.
- `native`: machine code for the host.

Import the module that you need: this package stays empty so that passes do not load LLVM.
"""
