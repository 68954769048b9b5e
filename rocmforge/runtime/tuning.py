"""Which environment variables tune a run. Any other may be private, or not safe to take from a stranger."""

import re
from collections.abc import Mapping

_DRIVER = re.compile(r"(HIP|HSA|GGML|[NR]CCL|ROCBLAS|RADV)_(?!\w*(LIB|PATH|FILE|DIR|TOKEN|KEY|PLUGIN))\w+")
_SERVER = re.compile(r"LLAMA_ARG_(CACHE_TYPE_[KV]|LOAD_MODE|FLASH_ATTN|SPLIT_MODE)")


def of_drivers(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that tune ggml and the GPU's libraries."""
    return {name: value for name, value in env.items() if _DRIVER.fullmatch(name)}


def shareable(env: Mapping[str, str]) -> dict[str, str]:
    """The tuning variables that may travel: those of the drivers and of the server, with no path in their value."""
    known = {name: value for name, value in env.items() if _DRIVER.fullmatch(name) or _SERVER.fullmatch(name)}
    return {name: value for name, value in known.items() if re.fullmatch(r"[\w.,-]*", value)}
