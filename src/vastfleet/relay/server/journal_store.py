"""Keeps the journal's proofs in a SQLite file, so that they survive SIGKILL and a restart of the relay."""

import logging
import sqlite3
from pathlib import Path
from typing import Any

from vastfleet.domain.proof import Proof
from vastfleet.relay.messages import ProofMessage

log = logging.getLogger(__name__)

_SETUP_STATEMENTS = (
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = NORMAL",  # no fsync for each proof, on the event loop
    "CREATE TABLE IF NOT EXISTS unstored (sequence INTEGER PRIMARY KEY, proof TEXT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS delivered (request_key TEXT PRIMARY KEY, proof TEXT NOT NULL)",
)


class JournalStore:
    """An error is only logged, since the journal is in memory too and failing a call would use a Curio attempt."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection = sqlite3.connect(path, autocommit=True, timeout=0)
        self._is_failing = False
        for statement in _SETUP_STATEMENTS:
            self._execute(statement)

    def load_unstored(self) -> list[tuple[int, Proof]]:
        rows = self._execute("SELECT sequence, proof FROM unstored ORDER BY sequence")
        return [(sequence, _decode_proof(text)) for sequence, text in rows]

    def add_unstored(self, sequence: int, proof: Proof) -> None:
        self._execute("REPLACE INTO unstored VALUES (?, ?)", sequence, _encode_proof(proof))

    def delete_unstored(self, last_sequence: int) -> None:
        self._execute("DELETE FROM unstored WHERE sequence <= ?", last_sequence)

    def load_delivered(self) -> list[tuple[str, Proof]]:
        rows = self._execute("SELECT request_key, proof FROM delivered ORDER BY rowid")
        return [(request_key, _decode_proof(text)) for request_key, text in rows]

    def save_delivered(self, request_key: str, proof: Proof) -> None:
        self._execute("REPLACE INTO delivered VALUES (?, ?)", request_key, _encode_proof(proof))

    def delete_delivered(self, request_key: str) -> None:
        self._execute("DELETE FROM delivered WHERE request_key = ?", request_key)

    def close(self) -> None:
        self._connection.close()

    def _execute(self, statement: str, *parameters: object) -> list[Any]:
        try:
            rows = self._connection.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            if not self._is_failing:
                log.warning("%s cannot be used (%s), so a restart may lose proof records", self._path, error)
            self._is_failing = True
            return []
        self._is_failing = False
        return rows


def _encode_proof(proof: Proof) -> str:
    return ProofMessage.from_proof(proof).model_dump_json()


def _decode_proof(text: str) -> Proof:
    return Proof(**dict(ProofMessage.model_validate_json(text)))
