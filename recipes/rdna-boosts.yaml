description: All default patches of stew675's rdna-boosts, built as its author builds it
extends: gen-speed
patches:
  - stack: rdna-extras
tree: 976fd14dcd43b6fc8d90176cfb1c419ec72968fc  # published with release v18-919794500-r378
releases:
  repo: https://github.com/stew675/llama-cpp-rdna-boosts
built_with: []  # never built for real by this project; its author uses 7.14 and 10.2
