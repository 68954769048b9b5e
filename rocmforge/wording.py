"""Small pieces of text that messages all over the package share."""


def abbrev(full_hash: str) -> str:
    """A build id, commit or digest, as short as people are shown it."""
    return full_hash[:12]


def counted(number: int, singular: str, plural: str | None = None) -> str:
    """A number with its noun, as in `1 patch` and `2 patches`."""
    return f"{number} {singular if number == 1 else plural or singular + 's'}"
