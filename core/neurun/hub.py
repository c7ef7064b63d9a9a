"""Files of a Hugging Face repository, by `hf://` address."""

from __future__ import annotations

import posixpath
from pathlib import Path

from neurun.errors import ModelError

_ADDRESS_FORMS = "expected hf://owner/repo/file or hf://owner/repo@revision/file"


def is_address(model: object) -> bool:
    return isinstance(model, str) and model.startswith("hf://")


class HubFile:
    """A downloaded file. Others are fetched from the same commit, even if its branch has moved on meanwhile."""

    def __init__(self, address: str) -> None:
        try:
            from huggingface_hub import parse_hf_uri
        except ImportError:
            raise ModelError(f"{address!r} needs huggingface_hub", "install neurun with its extra `hf`") from None
        try:
            self._uri = uri = parse_hf_uri(address)
        except ValueError as error:
            raise ModelError(f"cannot read the address {address!r}: {_in_one_line(error)}", _ADDRESS_FORMS) from error
        if not uri.path_in_repo:
            raise ModelError(f"{address!r} names no file", _ADDRESS_FORMS)
        self._revision = uri.revision
        self.path = self._fetch(uri.path_in_repo)
        # The cache keeps a commit's files under snapshots/COMMIT.
        self._revision = self.path.parents[uri.path_in_repo.count("/")].name

    def fetch_beside(self, name: str) -> Path:
        """`name` is relative to this file's folder."""
        return self._fetch(posixpath.normpath(posixpath.join(posixpath.dirname(self._uri.path_in_repo), name)))

    def find_nearest(self, name: str) -> Path | None:
        """The file of that name in this file's folder, or else in the nearest folder above it."""
        from huggingface_hub.errors import EntryNotFoundError

        for levels in range(self._uri.path_in_repo.count("/") + 1):
            try:
                return self.fetch_beside("../" * levels + name)
            except ModelError as error:
                if not isinstance(error.__cause__, EntryNotFoundError):
                    raise
        return None

    def _fetch(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        uri = self._uri
        try:
            return Path(hf_hub_download(uri.id, name, repo_type=uri.type, revision=self._revision))
        except Exception as error:  # Each of its transports has exceptions of its own.
            remedy = f"check the connection and the address: {_ADDRESS_FORMS}"
            raise ModelError(f"cannot download {name!r} of {uri.id!r}: {_in_one_line(error)}", remedy) from error


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__
