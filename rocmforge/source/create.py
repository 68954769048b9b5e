"""Writes a new recipe, with its commit pinned."""

from pathlib import Path
from typing import Any

from rocmforge import files, yamlfile
from rocmforge.errors import InputError
from rocmforge.home import Home
from rocmforge.recipe import load, lookup, values
from rocmforge.source import pin
from rocmforge.source.gitstore import GitStore


def place(home: Home, name: str) -> Path:
    """In a clone of rocmforge, ./recipes holds the shipped ones, so a name then means the user's own folder."""
    path = Path(name if name.endswith(lookup.SUFFIXES) else f"{name}.yaml" if "/" in name else f"recipes/{name}.yaml")
    if "/" not in name and lookup.is_shipped(path) and not path.exists():
        path = home.config / path
    values.name(path.stem, "recipe name", None)
    if path.exists():
        raise InputError(f"{path} exists", "pick another name, or edit that file")
    return path.resolve()


def new(home: Home, name: str, extends: str, repo: str | None, at: str | None, keys: dict[str, Any]) -> Path:
    path = place(home, name)
    head: dict[str, Any] = {
        "extends": str(Path(extends).resolve()) if Path(extends).suffix in lookup.SUFFIXES else extends
    }
    if repo:
        store = GitStore(home)
        repo = values.location(repo, Path.cwd(), "--repo")
        source = {"repo": repo, "commit": store.resolve(at or "HEAD", repo)}
        head = {"source": source | ({"track": at} if at and f"refs/heads/{at}" in store.list_refs(repo, at) else {})}
    elif at:
        moved = pin.at(home, load.load(home, extends), at)
        head["source"] = {"commit": moved.commit} | ({"build": moved.build_number} if moved.build_number else {})
    return write(home, path, head | keys, {})


def write(home: Home, path: Path, keys: dict[str, Any], patches: dict[Path, bytes]) -> Path:
    """Nothing is written unless the recipe is valid."""
    text = yamlfile.dump(keys).encode()
    load.from_document(home, yamlfile.parse(text, path))
    for file, data in (patches | {path: text}).items():
        files.write_atomic(file, data)
    return path
