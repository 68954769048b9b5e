description: rdna-boosts, patches 0000 to 0005. Native BF16 KV cache and flash attention
patches:
  - repo: https://github.com/stew675/llama-cpp-rdna-boosts
    commit: 5e9b5eb19bb85ba0e60379134c5db6ceb925f43a  # release v18-919794500-r378
    paths:
      patches/0000-rdna-boosts-block-00-foundation-band-uniformity-Meta.patch: 22585ee8034237788805c429674fc5aeb32eb809ac8559fae801a90fe3ee06cf
      patches/0001-rdna-boosts-block-01-hybrid-HIP-all-reduce-RDNA4-gat.patch: a6238f225e9a32309dc71725bc419addec387887c85e6de1baa130d5625d6927
      patches/0002-rdna-boosts-block-02-adaptive-MTP-draft-depth.patch: 77f79027924ed0b636aa3fc1ce187bed4bee8d1504ad68827155effb88aad6fb
      patches/0003-rdna-boosts-block-03-chunked-gated-delta-net-prefill.patch: 0ec57aef7051000f20f217f3573fa753156fe206b4ca39d916f967f6e1eae171
      patches/0004-rdna-boosts-block-04-BF16-KV-cache-and-native-BF16-f.patch: 0715b7bf02005804fc0af3fed7a81552114c68fddb6485302d4d3abc8e81312b
      patches/0005-rdna-boosts-block-05-flash-attention-band-native-qua.patch: 89c88b4de8420d5884dd545a112fb3cb70f7f234ef6ab44c2e5a2c1f0130c783
