# AMD GPUs by gfx target. `family` and each of `cards` are accepted wherever a target is.
# An `igpu` is left out when a card is present. A family means its cards, or its iGPUs if it has no card.
# `chips` are the names that Mesa prints, for a GPU that has no name of its own.
# `generic` is the generic target whose code it also runs.
# `linux` is the first kernel on which ROCm sees all of an APU's memory.
gfx803: {family: gcn4, cards: [RX 580, RX 570, RX 590]}
gfx900: {family: vega, generic: gfx9-generic, cards: [RX Vega 56, RX Vega 64, RX Vega, Instinct MI25]}
gfx902: {family: vega, generic: gfx9-generic, igpu: yes}
gfx906: {family: vega, generic: gfx9-generic, cards: [Instinct MI50, Instinct MI60, Radeon VII]}
gfx908: {family: cdna1, cards: [Instinct MI100]}
gfx909: {family: vega, generic: gfx9-generic, igpu: yes}
gfx90a: {family: cdna2, cards: [Instinct MI210, Instinct MI250, Instinct MI250X]}
gfx90c: {family: vega, generic: gfx9-generic, igpu: yes, chips: [Renoir]}
gfx942: {family: cdna3, generic: gfx9-4-generic, cards: [Instinct MI300X, Instinct MI300A, Instinct MI325X]}
gfx950: {family: cdna4, generic: gfx9-4-generic, cards: [Instinct MI350X, Instinct MI355X]}
gfx1010: {family: rdna1, generic: gfx10-1-generic, cards: [RX 5700 XT, RX 5700, RX 5600 XT, RX 5600, Radeon PRO W5700]}
gfx1011: {family: rdna1, generic: gfx10-1-generic, cards: [Radeon PRO V520]}
gfx1012: {family: rdna1, generic: gfx10-1-generic, cards: [RX 5500 XT, RX 5500, RX 5500M, Radeon PRO W5500]}
gfx1030: {family: rdna2, generic: gfx10-3-generic,
  cards: [RX 6900 XT, RX 6800 XT, RX 6800, RX 6950 XT, Radeon PRO W6800, Radeon PRO V620]}
gfx1031: {family: rdna2, generic: gfx10-3-generic,
  cards: [RX 6700 XT, RX 6750 XT, RX 6700, RX 6800M, RX 6700M, RX 6850M XT, RX 6750 GRE]}
gfx1032: {family: rdna2, generic: gfx10-3-generic,
  cards: [RX 6600 XT, RX 6600, RX 6650 XT, RX 6600M, RX 6700S, RX 6800S, Radeon PRO W6600]}
gfx1033: {family: rdna2, generic: gfx10-3-generic, igpu: yes, cards: [Steam Deck], chips: [Van Gogh]}
gfx1034: {family: rdna2, generic: gfx10-3-generic, cards: [RX 6500 XT, RX 6400]}
gfx1035: {family: rdna2, generic: gfx10-3-generic, igpu: yes, cards: [Radeon 680M, Radeon 660M], chips: [Rembrandt]}
gfx1036: {family: rdna2, generic: gfx10-3-generic, igpu: yes, cards: [Radeon 610M], chips: [Raphael Mendocino]}
gfx1100: {family: rdna3, generic: gfx11-generic,
  cards: [RX 7900 XTX, RX 7900 XT, RX 7900 GRE, RX 7900M, Radeon PRO W7900, Radeon PRO W7800]}
gfx1101: {family: rdna3, generic: gfx11-generic,
  cards: [RX 7800 XT, RX 7700 XT, RX 7700, RX 7800M, Radeon PRO W7700, Radeon PRO V710]}
gfx1102: {family: rdna3, generic: gfx11-generic,
  cards: [RX 7600 XT, RX 7600, Radeon PRO W7600, Radeon PRO W7500, RX 7700S, RX 7600S, RX 7600M XT, RX 7600M,
    RX 7650 GRE]}
gfx1103: {family: rdna3, generic: gfx11-generic, igpu: yes, chips: [Phoenix, Phoenix2],
  cards: [Radeon 780M, Radeon 760M, Radeon 740M]}
gfx1150: {family: rdna3.5, generic: gfx11-generic, igpu: yes, cards: [Radeon 890M, Radeon 880M, Strix Point]}
gfx1151: {family: rdna3.5, generic: gfx11-generic, igpu: yes, linux: 6.16.9,
  cards: [Strix Halo, Radeon 8060S, Radeon 8050S, Radeon 8040S, Ryzen AI Max+ 395, Ryzen AI Max 390, Ryzen AI Max 385]}
gfx1152: {family: rdna3.5, generic: gfx11-generic, igpu: yes, cards: [Radeon 860M, Radeon 840M, Krackan Point]}
gfx1153: {family: rdna3.5, generic: gfx11-generic, igpu: yes, cards: [Radeon 820M]}
gfx1200: {family: rdna4, generic: gfx12-generic, cards: [RX 9060 XT, RX 9060]}
gfx1201: {family: rdna4, generic: gfx12-generic,
  cards: [Radeon AI PRO R9700, RX 9070, RX 9070 XT, RX 9070 GRE, Radeon AI PRO R9600D]}
