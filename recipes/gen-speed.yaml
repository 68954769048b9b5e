description: rdna4-matmul, and rdna-boosts' faster generation
extends: rdna4-matmul
patches:
  - stack: gen-speed
built_with: []  # never built for real
