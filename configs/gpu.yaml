# The pipeline of the gpu back end.
version: 1
backend: gpu
flags:
  fusion_size_limit: 400
  reduction_block_size: 4096
checkers: [verifier]
passes:
  - gpu-support-checker: {shapes_only: true}
  - shape-checker
  - call-inliner
  - op-expander
  - fft-expander: {longest: 2048}
  - complex-expander
  - gamma-expander
  - topk-expander
  - pipeline: simplify
    fixed-point: true
    passes:
      - algsimp
      - tuple-simplifier
      - while-simplifier
      - constant-folding
      - cse
      - dce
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
      - gpu-conv-expander
      - tuple-simplifier: {layout_sensitive: true}
      - algsimp: {layout_sensitive: true}
      - constant-folding: {layout_sensitive: true}
      - cse: {layout_sensitive: true}
  - algorithm-picker
  - tuple-simplifier: {layout_sensitive: true}
  - dce
  - gemm-rewriter
  - cse: {layout_sensitive: true}
  - trip-count-annotator
  - reduction-splitter
  - fusion: {for_gpu: true}
  - dce
  - gpu-support-checker
