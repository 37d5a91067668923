# The pipeline of the cpu back end.
version: 1
backend: cpu
checkers: [verifier]
passes:
  - shape-checker
  - async-joiner
  - call-inliner
  - all-reduce-combiner
  - collective-rewriter
  - op-expander
  - fft-expander
  - gamma-expander: {f64: false}
  - library-rewriter
  - complex-expander
  - pipeline: simplify
    fixed-point: true
    passes:
      - algsimp
      - tuple-simplifier
      - while-simplifier
      - constant-folding
      - cse
      - dce
  - chain-tiler
  - pipeline: convolutions
    passes:
      - conv-rewriter
      - pad-insertion
      - fused-relu-rewriter
      - tuple-simplifier
      - constant-folding
  - pipeline: layouts
    passes:
      - layout-assignment
      - algsimp: {layout_sensitive: true}
      - constant-folding: {layout_sensitive: true}
      - cse: {layout_sensitive: true}
  - algorithm-picker
  - tuple-simplifier: {layout_sensitive: true}
  - reduction-splitter
  - fusion: {epilogues_for: __cpu$conv}
  - dce
