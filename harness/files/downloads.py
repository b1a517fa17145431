"""Other people's files, downloaded once and checked against a pinned hash."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ..core.cache_folder import root
from ..core.errors import InputError, first_line
from ..core.progress import log

TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class SourceFile:
    """A file at a URL that names a commit, and the SHA-256 hash of its content."""

    url: str
    sha256: str

    @property
    def path(self) -> Path:
        """Where it is kept. A file that is put there by hand is used, if its hash is right."""
        return root() / "sources" / self.sha256[:16] / self.url.rpartition("/")[2]

    def fetch(self) -> Path:
        """Return its path, after downloading it if need be. Raises InputError if that fails or the hash differs."""
        import pooch  # It is slow to import, and most runs download nothing.

        pooch.get_logger().setLevel(logging.WARNING)
        if not self.path.exists():
            log.info("downloading %s", self.url)
        try:
            download = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
            pooch.retrieve(self.url, f"sha256:{self.sha256}", self.path.name, self.path.parent, downloader=download)
        except OSError as error:
            cause = f"it could not be downloaded ({first_line(error)[:120]})"
            raise InputError(f"{self.url}: {cause}. Retry, or save it yourself as {self.path}") from None
        except ValueError:  # An HTTP client's errors are all OSErrors, and were caught above.
            raise InputError(f"{self.url}: its hash is not the pinned one, so it was not kept") from None
        return self.path
