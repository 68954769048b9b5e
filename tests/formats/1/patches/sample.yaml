format: 1
description: Every key of format 1
requires: []
patches:
  - file: a.patch
withdrawn:
  - {sha256: "4444444444444444444444444444444444444444444444444444444444444444", reason: an example}
