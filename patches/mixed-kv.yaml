description: rdna-boosts, the optional patch 0101
requires: [rdna-extras]
patches:
  - repo: https://github.com/stew675/llama-cpp-rdna-boosts
    commit: 5e9b5eb19bb85ba0e60379134c5db6ceb925f43a  # release v18-919794500-r378
    paths:
      optional/mixed-kv/0101-mixed-kv.patch: b64d5cb7606ccc155e888f15c11b6cf8826ffc2684015d1d28bff780990a6246
