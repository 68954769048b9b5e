"""Perplexity and KL divergence against a baseline build."""

import re
from dataclasses import dataclass
from pathlib import Path

from rocmforge import files
from rocmforge.errors import InputError
from rocmforge.home import Home
from rocmforge.measure import runner
from rocmforge.recipe.check_settings import Checks
from rocmforge.store.builds import Build, Store
from rocmforge.wording import abbrev

MAX_TEXT = 64 << 20
MIN_TOKENS = 100  # below which llama-perplexity prints no statistics
_FIGURES = (r"Mean PPL\(Q\) ", r"Mean +KLD", r"Same top p")


@dataclass(frozen=True)
class Quality:
    """How far a build's output is from a baseline's."""

    base_perplexity: float
    perplexity: float
    kld: float = 0
    same_top: float = 100

    @property
    def rise(self) -> float:
        return (self.perplexity / self.base_perplexity - 1) * 100

    def __str__(self) -> str:
        perplexity = f"perplexity {self.perplexity:.4f} ({self.rise:+.2f}%)"
        return f"{perplexity}, KL divergence {self.kld:.5f}, same top token {self.same_top:.1f}%"

    def faults(self, checks: Checks) -> list[str]:
        """Each is written so that a NaN fails it."""
        limits = (
            (
                self.rise <= checks.max_perplexity_rise,
                f"the limit for the rise of perplexity is {checks.max_perplexity_rise:g}%",
            ),
            (self.kld <= checks.max_kld, f"the limit for KL divergence is {checks.max_kld:g}"),
            (self.same_top >= checks.min_same_top, f"the top token must be the same in {checks.min_same_top:g}%"),
        )
        return [limit for kept, limit in limits if not kept]


def _text(checks: Checks) -> str:
    """Without the user's text, Python's language reference: any prose shows whether two builds agree."""
    if checks.text:
        return files.text(files.read_limited(Path(checks.text), MAX_TEXT)).replace("\r\n", "\n")
    from pydoc_data.topics import topics

    return " ".join(" ".join(dict.fromkeys(topics.values())).split())


def measure(home: Home, build: Build, baseline: Build, checks: Checks) -> Quality:
    """Each build runs in its own environment, and so with its own KV type."""
    with Store(home).scratch() as work, runner.alone(home):
        (work / "text").write_text(_text(checks), encoding="utf-8")
        argv = [
            "llama-perplexity",
            "-m",
            str(checks.model),
            "-c",
            str(checks.context),
            "-b",
            str(min(checks.context, 2048)),
            "--kl-divergence-base",
            str(work / "logits"),
        ]
        text = ["-f", str(work / "text"), "--chunks", str(checks.chunks)]
        try:
            said = runner.said(runner.run(home, baseline, [*argv, *text], checks.timeout))
        except runner.BinaryError as error:
            raise InputError(f"the baseline failed: {error.message}", error.fix or "name another baseline") from error
        # The saved logits are clipped, so the perplexity that the second run derives from them is too low.
        base = re.search(r"(?s)over (\d+) chunks.*Final estimate: PPL = ([\d.]+)", said)
        if not base or int(base[1]) * ((checks.context - 1) // 2) < MIN_TOKENS:
            fix = f"give a text of at least {max(2 * checks.context, 256)} tokens, or raise `context` or `chunks`"
            raise InputError(f"the baseline scored fewer than {MIN_TOKENS} tokens", fix)
        said = runner.said(runner.run(home, build, [*argv, "--kl-divergence"], checks.timeout))
    found = [re.search(rf"{name} *: *(-?(?:[\d.]+|nan|inf))", said) for name in _FIGURES]
    if not all(found):
        raise runner.BinaryError(f"llama-perplexity of {abbrev(build.manifest.id)} gave no figures")
    return Quality(float(base[2]), *(float(figure[1]) for figure in found if figure))
