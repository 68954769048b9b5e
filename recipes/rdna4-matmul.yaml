description: bf16-kv, and rdna-boosts' matmul tuning for RDNA4
extends: bf16-kv
patches:
  - stack: rdna4-matmul
built_with: []  # never built for real
