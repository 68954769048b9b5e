description: rdna-boosts, the optional patch 0100
requires: [rdna-extras]
patches:
  - repo: https://github.com/stew675/llama-cpp-rdna-boosts
    commit: 5e9b5eb19bb85ba0e60379134c5db6ceb925f43a  # release v18-919794500-r378
    paths:
      optional/two-lane-prefill/0100-two-lane-prefill.patch: 72106c8b347893f766ab1cf78a9b6b41e0b7593a631be1aff1a09be201cd4b4e
