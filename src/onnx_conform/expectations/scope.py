"""What a suite can tell of the cases that a pattern matches, here or in any other suite."""

from dataclasses import dataclass
from functools import cached_property

from onnx_conform.support.ids import DECLARED_SOURCES
from onnx_conform.support.patterns import exact_name, expand, fixed_folder


@dataclass(frozen=True)
class Scope:
    ids: list[str]
    whole_folders: tuple[str, ...] = ()  # of which the suite holds every case; each ends in `/`

    def is_whole(self, folder: str) -> bool:
        return folder.lower().startswith(self._lower_folders)

    def holds_all(self, pattern: str) -> bool:
        """Whether the pattern means no case that the suite lacks."""
        return all(map(self._holds_all, expand(pattern)))

    def _holds_all(self, glob: str) -> bool:
        if (name := exact_name(glob)) is not None:
            return name in self._names
        is_official = "/" not in glob and glob.startswith("test_")
        return self.is_whole("official/" if is_official else fixed_folder(glob))

    @cached_property
    def _lower_folders(self) -> tuple[str, ...]:
        return tuple(folder.lower() for folder in self.whole_folders)  # --op ignores case

    @cached_property
    def _names(self) -> set[str]:
        """An extended case shares its last part with those of other operators and types."""
        partial = tuple(f"{source}/" for source in DECLARED_SOURCES if not self.is_whole(f"{source}/"))
        own = (case_id for case_id in self.ids if not case_id.startswith(partial))
        return {*self.ids, *(case_id.rpartition("/")[2] for case_id in own)}
