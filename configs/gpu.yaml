# The pipeline of the gpu back end.
version: 1
backend: gpu
checkers: [verifier]
passes:
  - call-inliner
  - pipeline: simplify
    fixed-point: true
    passes:
      - algsimp
      - tuple-simplifier
      - constant-folding
      - cse
      - dce
  - pipeline: convolutions
    passes:
      - conv-rewriter
      - pad-insertion
      - tuple-simplifier
      - constant-folding
  - dce
