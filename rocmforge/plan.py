"""The Plan: every input of a build, and the id that follows from it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rocmforge.files import digest

Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}(?!\n)$")]
GitHash = Annotated[str, Meta(pattern=r"^[0-9a-f]{40}(?!\n)$")]
Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]*(?!\n)$")]
Option = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_-]*(?!\n)$")]
Backend = Literal["hip", "vulkan", "cpu"]
DEV_OPTION = "ROCMFORGE_DEV_BUILD"  # gives a --dev build an id of its own
LIBRARIES_OPTION = "ROCMFORGE_LIBRARIES"  # lists the libraries that the recipe asked for by name


class Value(Struct, frozen=True, forbid_unknown_fields=True):
    """A frozen record that refuses unknown fields."""


class Mirror(Value, frozen=True, omit_defaults=True):
    """Somewhere that holds a commit: a git repo, a git bundle, or a source archive on PyPI."""

    git: str | None = None
    bundle: str | None = None
    pypi: str | None = None
    sha256: str | None = None


class Source(Value, frozen=True):
    """An upstream commit, and the places that hold it."""

    repo: str
    commit: GitHash
    number: int
    mirrors: tuple[Mirror, ...] = ()


class Origin(Value, frozen=True, omit_defaults=True):
    """Where a published patch is: a URL, a file in a repo's commit, or the commits `base..commit`."""

    url: str | None = None
    repo: str | None = None
    commit: GitHash | None = None
    path: str | None = None
    base: GitHash | None = None


class Patch(Value, frozen=True, omit_defaults=True):
    """`digest` hashes the diff alone; `sha256`, the file that it came in. A local patch has its `diff` here."""

    name: str
    digest: Sha256
    sha256: Sha256 | None = None
    origin: Origin | None = None
    diff: str | None = None
    diff_base64: bytes | None = None

    @property
    def embedded(self) -> bytes | None:
        return self.diff_base64 if self.diff is None else self.diff.encode()


class Package(Value, frozen=True):
    """One package of a Debian root."""

    name: str
    version: str
    path: Annotated[str, Meta(pattern=r"^pool(/[a-z0-9][\w.+~:-]*)+\.deb(?!\n)$")]
    sha256: Sha256


class Identity(Value, frozen=True, omit_defaults=True):
    """Who a toolchain is. `digest` hashes `parts`; the rest says how to get it again."""

    name: str
    kind: str
    version: str | None
    compiler: str
    digest: Sha256
    parts: dict[str, str]
    packages: tuple[Package, ...] = ()
    snapshot: Word | None = None  # when Debian's archive had those packages
    image: str | None = None


class WebUI(Value, frozen=True, omit_defaults=True):
    """The server's web page. `digest` hashes its files, and `source` what they were made from."""

    kind: Literal["none", "in-tree", "source", "archive"]
    digest: Sha256 | None = None
    source: str | None = None
    url: str | None = None


class Plan(Value, frozen=True):
    """Every input of a build. Nothing outside it may change the output."""

    source: Source
    patches: tuple[Patch, ...]
    tree: GitHash
    toolchain: Identity
    cmake_version: str
    backends: Annotated[tuple[Backend, ...], Meta(min_length=1)]
    gfx: tuple[Word, ...]
    cpu: tuple[Word, ...]
    libraries: dict[str, bool]
    ui: WebUI
    binaries: Annotated[tuple[Word, ...], Meta(min_length=1)]
    cmake: dict[Option, str]  # with ${placeholders} for folders
    user_options: dict[Option, str]  # what the recipe added to `cmake`
    hip_flags: tuple[str, ...]

    @property
    def id(self) -> str:
        """Hashes content only: names, URLs and paths are hints."""
        return digest(
            self.source.commit,
            self.source.number,
            [patch.digest for patch in self.patches],
            self.tree,
            self.toolchain.digest,
            self.cmake_version,
            self.backends,
            self.gfx,
            self.cpu,
            self.libraries,
            self.ui.digest,
            self.binaries,
            self.cmake,
        )
