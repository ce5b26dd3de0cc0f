"""What stays of a key when retention erases its run, so that a job that is done stays done."""

from __future__ import annotations

from typing import NamedTuple

# What their keys in `config` start with.
ERASED_KEY = "~key:"


class ErasedKey(NamedTuple):
    """A key's `key_digest`, with the id of its erased run and the status with which that had ended."""

    digest: str
    run_id: str
    status: str

    @property
    def row(self) -> tuple[str, str]:
        """Its key and its value in `config`."""
        return ERASED_KEY + self.digest, f"{self.run_id} {self.status}"

    @classmethod
    def of_row(cls, key: str, value: str) -> ErasedKey:
        run_id, _, status = value.partition(" ")
        return cls(key.removeprefix(ERASED_KEY), run_id, status)
