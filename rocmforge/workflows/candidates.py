"""The states of a recipe that `bisect` goes through: upstream's commits, or its patches from none to all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec

from rocmforge.builder import resolve
from rocmforge.errors import InputError, TreeError, UnusedOptionError
from rocmforge.patches import rebase
from rocmforge.recipe.model import Recipe
from rocmforge.source import tree
from rocmforge.source.gitstore import GitStore
from rocmforge.store.builds import Build, Request
from rocmforge.workflows.executor import LocalExecutor

State = tuple[Recipe, tree.Patched]


@dataclass(frozen=True)
class Candidate:
    name: str  # a commit, a patch or a stack
    title: str
    state: Callable[[], State]


def commits(store: GitStore, recipe: Recipe, good: str, bad: str | None) -> list[Candidate]:
    """At each commit the recipe's patches are rebased onto it."""
    pinned = store.obtain(recipe.commit, recipe.repo, recipe.mirrors)
    first = store.resolve(good, recipe.repo, recipe.mirrors)
    last = store.resolve(bad, recipe.repo, recipe.mirrors) if bad else pinned
    if first == last or store.fork_point(last, recipe.repo, first, recipe.repo) != first:
        raise InputError(
            f"{good} does not come before {bad or 'the pinned commit'}", "give an earlier --good, or a later --bad"
        )

    def state(commit: str) -> State:
        outcome = rebase.attempt(
            store, recipe, rebase.numbered(store, recipe, store.obtain(commit, recipe.repo, recipe.mirrors))
        )
        if not outcome.revision or not outcome.patched:
            raise TreeError(outcome.trouble)
        return rebase.rebased_recipe(recipe, outcome), outcome.patched

    listed = [*store.git.subjects("-1", first), *store.between(first, last, recipe.repo)]
    return [Candidate(commit, subject, partial(state, commit)) for commit, subject in listed]


def patches(store: GitStore, recipe: Recipe, *, by_stack: bool) -> list[Candidate]:
    whole = tree.prepare(store, recipe)
    changes = whole.changes
    if not changes:
        raise InputError(f"{recipe.name} has no patches", "to search upstream's commits, give --good REF")

    def state(count: int) -> State:
        return recipe, tree.Patched(whole.commit, changes[:count], whole.trees[: count + 1])

    names = [(by_stack and recipe.entries[change.entry or 0].stack) or change.name for change in changes]
    ends = [
        count for count in range(1, len(names) + 1) if not by_stack or names[count : count + 1] != [names[count - 1]]
    ]
    later = (
        Candidate(
            names[count - 1],
            "" if by_stack else changes[count - 1].message.text.partition("\n")[0],
            partial(state, count),
        )
        for count in ends
    )
    return [Candidate("upstream", "no patches", partial(state, 0)), *later]


def build(shop: LocalExecutor, point: Candidate, request: Request) -> Build:
    """An option that this state does not read yet is left out, since a later patch or commit brings it."""
    recipe, patched = point.state()
    while True:
        resolved = resolve.requested(shop.home, recipe, request, patched)
        try:
            return shop.build(resolved).build.with_env(resolved.env)
        except UnusedOptionError as error:
            if error.option not in recipe.cmake:
                raise TreeError(error.message) from error
            shop.home.report.note(f"{point.name} does not read {error.option}, so it is built without")
            options = {name: value for name, value in recipe.cmake.items() if name != error.option}
            recipe = msgspec.structs.replace(recipe, cmake=options)
