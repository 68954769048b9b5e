description: rdna-boosts, patches 0008 to 0010. Fused kernels for faster generation
requires: [rdna4-matmul]
patches:
  - repo: https://github.com/stew675/llama-cpp-rdna-boosts
    commit: 5e9b5eb19bb85ba0e60379134c5db6ceb925f43a  # release v18-919794500-r378
    paths:
      patches/0008-rdna-boosts-block-08-fused-kernels-old-08-fusions-ol.patch: f936c96c587857fdbacde88d2ed273ef433801f6018569c2ce7bc404f1dd3612
      patches/0009-rdna-boosts-block-09-host-resident-MoE-iface-schedul.patch: 7f6fc70ac8cfb8e77381482d0920ba27771a450b35e94b877184e3cd3354274e
      patches/0010-rdna-boosts-block-10-slab-fusion-dispatcher-and-asyn.patch: e6973e07896a585a3ae78cc88d094771fd581771cec5e6dc9a9694ff2a2a8952
