"""Follows the git commands of a pasted script, to learn which source it builds. Nothing in it is run."""

import re
import shlex
from dataclasses import dataclass, field

# Options of clone, fetch, pull, merge and checkout that take the next word as their value.
_VALUED = {"-b", "-B", "-c", "-C", "--branch", "--depth", "-o", "--origin", "-m", "-X", "-s", "-j", "--filter"}
_HARMLESS = ("config", "submodule", "log", "status", "rev-parse", "show", "diff", "describe", "branch", "commit", "lfs")
_PROJECT = re.compile(r"(?i)(llama|whisper|diffusion)[^/]*/?$")
Ref = tuple[str, str]  # a repo, and a branch, tag, commit or pull/N/head in it


@dataclass
class ScriptSource:
    """What a script has checked out, and what it has merged on top."""

    repo: str | None = None
    ref: str | None = None
    merged: list[Ref] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)  # the reason for each command that is left out
    _remotes: dict[str, str] = field(default_factory=dict)
    _fetched: dict[str, Ref] = field(default_factory=dict)  # by their local names

    def _meaning(self, name: str) -> Ref:
        remote, _, rest = name.partition("/")
        known = (self._remotes[remote], rest) if rest and remote in self._remotes else (self.repo or "", name)
        return self._fetched.get(name, known)

    def _clone(self, url: str, named: dict[str, str]) -> bool:
        if self.repo and (_PROJECT.search(self.repo) or not _PROJECT.search(url)):
            return False
        if self.repo:
            self.dropped[f"git clone {self.repo}"] = "a recipe has one source"
        self.repo, self.ref, self.merged = url, named.get("-b") or named.get("--branch"), []
        self._remotes = {named.get("-o") or named.get("--origin") or "origin": url}
        return True

    def _fetch(self, remote: str, specs: list[str]) -> None:
        for theirs, _, ours in (spec.removeprefix("+").partition(":") for spec in specs):
            ref = (self._remotes.get(remote, remote), re.sub("^refs/(heads/)?", "", theirs))
            self._fetched |= dict.fromkeys(filter(None, ("FETCH_HEAD", ours)), ref)

    def _check_out(self, name: str) -> None:
        repo, self.ref = self._meaning(name)
        self.repo, self.merged = repo or self.repo, []

    def _git(self, verb: str, plain: list[str], named: dict[str, str]) -> bool:
        """Take one git command in, if it is understood."""
        match verb, plain:
            case "clone", [url, *_]:
                return self._clone(url, named)
            case "remote", ["add", name, url]:
                self._remotes[name] = url
            case "fetch", [remote, *specs]:
                self._fetch(remote, specs)
            case "pull", [remote, *specs] if specs:
                self._fetch(remote, specs)
                if self._fetched["FETCH_HEAD"] != (self.repo, self.ref or specs[-1]) or specs[-1].startswith("pull/"):
                    self.merged.append(self._fetched["FETCH_HEAD"])
            case "merge", [_, *_]:
                self.merged += map(self._meaning, plain)
            case "checkout" | "switch" | "reset", [name] if "--" not in named:
                self._check_out(name)
            case "checkout" | "switch" | "fetch" | "pull", []:
                pass
            case _:
                return verb in _HARMLESS
        return True

    def take(self, words: list[str]) -> None:
        """Take in one command of the script, which may be of any program."""
        plain, named, rest = [], {}, iter(words[1:])
        for word in rest:
            name, equals, value = word.partition("=")
            if word.startswith("-"):
                named[name] = next(rest, "") if name in _VALUED and not equals else value
            else:
                plain.append(word)
        if words[:1] == ["gh"] and plain[:2] == ["pr", "checkout"] and plain[2:]:
            self._check_out(f"pull/{plain[2].rpartition('/')[2]}/head")
        elif words[:1] == ["patch"] or (words[:1] == ["git"] and plain and not self._git(plain[0], plain[1:], named)):
            self.dropped[shlex.join(words)] = "a recipe cannot repeat it; for a patch, use `rocmforge patch add`"
