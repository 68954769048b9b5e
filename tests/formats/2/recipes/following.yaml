source: {repo: https://example.org/llama.cpp, commit: 12e4567, track: "v*", min_age: 3d}
patches:
  - {pr: 7, head: aaaaaaa, base: bbbbbbb, series: following.patches/pr7}
  - {repo: https://example.org/fork, range: bbbbbbb..ccccccc, branch: boosts}
