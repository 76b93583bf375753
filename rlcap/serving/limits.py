"""What the server accepts. This imports nothing slow, so `--help` can show the defaults."""

from dataclasses import dataclass

_MAX_FILES = 64
_LARGEST_REQUESTS_HELD = 8


@dataclass(frozen=True)
class Limits:
    request_bytes: int = 64_000_000
    queued_photos: int = 256
    """Of all requests together, from the start of each upload until its answer."""
    stall_seconds: float = 20
    """How far an upload may fall behind `min_bytes_per_second`."""
    min_bytes_per_second: int = 10_000

    @property
    def request_files(self) -> int:
        return min(_MAX_FILES, self.queued_photos)

    @property
    def queued_bytes(self) -> int:
        return _LARGEST_REQUESTS_HELD * self.request_bytes
