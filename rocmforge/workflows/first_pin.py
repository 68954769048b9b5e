"""Pins a recipe that names only a branch, when it is first built."""

from rocmforge import files
from rocmforge.errors import InputError
from rocmforge.home import Home
from rocmforge.locations import public_url
from rocmforge.patches import overlay, save
from rocmforge.progress import Confirm
from rocmforge.recipe.model import Recipe
from rocmforge.source.gitstore import GitStore


def pin(home: Home, recipe: Recipe, confirm: Confirm | None) -> None:
    """Show the branch's newest commit and, once that is confirmed, write it to the recipe or its overlay."""
    if confirm is None:
        raise InputError(f"{recipe.name} pins no commit yet, and would run a stranger's code", "pass `confirm`")
    store = GitStore(home)
    with save.editing(home, recipe) as recipe:
        if recipe.commit:  # the process that we waited for has done it
            return
        commit = store.resolve(recipe.track, recipe.repo, recipe.mirrors)
        confirm(
            [
                f"source    {public_url(recipe.repo)}",
                f"branch    {'its default one' if recipe.track == 'HEAD' else recipe.track}",
                f"commit    {commit} {store.git('log', '-1', '--format=of %cs: %s', commit)}",
                "nobody has checked this commit for you, and building it runs its code",
            ]
        )
        text = overlay.text_of(home, recipe)
        text.set(["source", "commit"], commit)
        files.write_atomic(text.path, text.encode())
    home.report.note(f"pinned in {text.path}")
