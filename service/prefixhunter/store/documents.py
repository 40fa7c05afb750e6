"""Small values kept by key beside the incidents: expectations, routes, delivery positions."""

from typing import Generic, TypeVar

from pydantic import BaseModel

from prefixhunter.store.database import Database

T = TypeVar("T", bound=BaseModel)


class Documents(Generic[T]):
    """The values of one kind. A write that fails raises StateError and changes nothing."""

    def __init__(self, database: Database, kind: str, model: type[T]) -> None:
        self._database, self._kind, self._model = database, kind, model

    def all(self) -> dict[str, T]:
        sql = "SELECT key, body FROM documents WHERE kind = ? ORDER BY rowid"
        rows = self._database.rows(sql, [self._kind])
        return {key: self._model.model_validate_json(body) for key, body in rows}

    def get(self, key: str) -> T | None:
        sql = "SELECT body FROM documents WHERE kind = ? AND key = ?"
        rows = self._database.rows(sql, [self._kind, key])
        return self._model.model_validate_json(rows[0][0]) if rows else None

    def put(self, key: str, value: T) -> None:
        self._write(key, value.model_dump_json())

    def remove(self, key: str) -> bool:
        """Whether there was one."""
        return self._write(key, None)

    def _write(self, key: str, body: str | None) -> bool:
        self._database.share(self._kind, key, body)
        return self._database.put_document(self._kind, key, body)
