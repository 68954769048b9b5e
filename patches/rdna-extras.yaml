description: rdna-boosts, the rest of its default patches
requires: [gen-speed]
patches:
  - repo: https://github.com/stew675/llama-cpp-rdna-boosts
    commit: 5e9b5eb19bb85ba0e60379134c5db6ceb925f43a  # release v18-919794500-r378
    paths:
      patches/0011-rdna-boosts-block-11-qwen4exp-model-hyper-connection.patch: 5df480b57bce35a739706504afb9a04b6a679e4f326a36018ae03fb93799a6ea
      patches/0012-rdna-boosts-block-12-campaign-remainder-CPU-wins-bac.patch: abbeb23b1f8b4956262d926e6471a04febadc23830695026b7bd261b3ccde247
      patches/0013-rdna-boosts-block-13-MTP-draft-vocabulary-subset-spe.patch: ba04440d46cd31720876b266cb6fd802a0d6f623bd93632918a145ab31fe4f6c
      patches/0014-rdna-boosts-block-14-the-streamed-KV-a-fixed-VRAM-re.patch: b48742346741851d2afe09d95c7bb1f0e39d575be7cd06f5536c116a3045e243
      patches/0015-rdna-boosts-block-15-the-UMA-GTT-expert-store-an-APU.patch: 8ea29aba17f2b939e666c48d8223a1ff4ceafdd215a903842c09c6439ccd75dd
      patches/0016-rdna-boosts-block-16-the-server-s-prompt-admission-p.patch: dff9fbb0639c8def14840b2d63be43813771e8229e14978a65c9ae6a6630fc5d
      patches/0017-rdna-boosts-block-17-TQ1_0-TQ2_0-ternary-weights-on-.patch: 614055b7042a80d718aaf0b8097ef025e4485c18d62ac34db0a364345d33ba5c
      patches/0300-rdna-boosts-block-0300-relaxed-tensor-split-mode-TEM.patch: 105feb794b18ed40b6c378178c3ef75d3bd2f07229fc967095f0697805a7f1f5
