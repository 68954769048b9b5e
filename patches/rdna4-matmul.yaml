description: rdna-boosts, patches 0006 and 0007. Faster quantized matmul on RDNA4
requires: [bf16-kv]
patches:
  - repo: https://github.com/stew675/llama-cpp-rdna-boosts
    commit: 5e9b5eb19bb85ba0e60379134c5db6ceb925f43a  # release v18-919794500-r378
    paths:
      patches/0006-rdna-boosts-block-06-MMB-quantized-prefill-GEMM.patch: ede45475d2403e8d81ab162696c5091760c8be78f1e6528345b3d183523ef319
      patches/0007-rdna-boosts-block-07-k-quant-boosts-mmvq-VDR-Q6_K-MM.patch: 0ce34a4674177516ee152587a70f4b3de869056bc2b5fcb0fea53521feb955a7
