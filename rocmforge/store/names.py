"""What a name holds: a whole Request, and the build that answers it."""

from typing import Any

import msgspec


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that the user asked for: a recipe, and every override. The fields are the options of `rocmforge build`."""

    recipe: str = ""  # a name, a file, or a checkout's folder; empty for a build that came in a bundle
    rocm: str | None = None
    toolchain: str | None = None
    gfx: str | None = None
    at: str | None = None
    with_patches: tuple[str, ...] = ()
    without_patches: tuple[str, ...] = ()
    defines: dict[str, str] = {}  # CMake options
    settings: dict[str, Any] = {}  # recipe keys

    def overridden(self, later: "Request") -> "Request":
        """This Request with another one's fields on top. --rocm and --toolchain make one choice between them."""
        chooser = later if later.rocm or later.toolchain else self
        return Request(
            later.recipe or self.recipe,
            chooser.rocm,
            chooser.toolchain,
            later.gfx or self.gfx,
            later.at or self.at,
            tuple(dict.fromkeys((*self.with_patches, *later.with_patches))),
            tuple(dict.fromkeys((*self.without_patches, *later.without_patches))),
            self.defines | later.defines,
            self.settings | later.settings,
        )

    @property
    def overrides(self) -> list[str]:
        """The overrides, as the words of a command line."""
        single = {"--rocm": self.rocm, "--toolchain": self.toolchain, "--gfx": self.gfx, "--at": self.at}
        pairs = [
            *((flag, value) for flag, value in single.items() if value),
            *(("--with", patch) for patch in self.with_patches),
            *(("--without", patch) for patch in self.without_patches),
            *(("-D", f"{key}={value}") for key, value in self.defines.items()),
            *(("--set", f"{key}={value}") for key, value in self.settings.items()),
        ]
        return [word for pair in pairs for word in pair]


class Reference(msgspec.Struct, frozen=True):
    """A name's build, the one before it, the environment to run it in, and the Request that it answers."""

    id: str
    env: dict[str, str] = {}
    previous: str | None = None
    request: Request = Request()
    passed: str | None = None  # a digest of the build and the checks that it passed
    one_off: bool = False  # an experiment, which `nightly` repeats only when it is named
