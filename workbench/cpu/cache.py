"""numba's disk cache of compiled kernels, with protection against damaged files.

A crash or a full disk can leave a file empty, truncated or partly zeroed. numba would raise on it in every
later process, or hand the damaged object code to the linker.
"""

import hashlib
import pickle
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.registry import cpu_target
from numba.core.serialize import dumps


class _ChecksumSerializer(CompileResultCacheImpl):
    """Stores a compiled function as its checksum and its bytes."""

    def reduce(self, compiled: Any) -> tuple[bytes, bytes]:
        data = dumps(super().reduce(compiled))
        return _checksum(data, compiled.codegen), data

    def rebuild(self, target_context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, data = stored
        if checksum != _checksum(data, target_context.codegen()):
            raise pickle.UnpicklingError("The cached kernel does not match its checksum.")
        return super().rebuild(target_context, pickle.loads(data))


class CheckedCache(FunctionCache):
    """A cache that treats an unreadable entry as a miss and rewrites it, and ignores failed writes."""

    _impl_class = _ChecksumSerializer

    def load_overload(self, signature: tuple[Any, ...], target_context: Any) -> Any:
        try:
            compiled = super().load_overload(signature, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()  # numba reads the index before it adds to it.
            return None
        # Two processes that compile for different types at once can give their files the same number.
        return compiled if compiled is not None and compiled.signature.args == signature else None

    def save_overload(self, signature: tuple[Any, ...], compiled: Any) -> None:
        with suppress(Exception):  # The disk is full, or a damaged index could not be replaced.
            super().save_overload(signature, compiled)


class CacheMarks(FunctionCache):
    """A set of names on disk, for noting what has been compiled.

    It is stored as a kernel is, so whatever voids the kernels, such as another numba or processor, voids it.
    """

    def __contains__(self, name: str) -> bool:
        try:
            return self._cache_file.load(self._key(name)) == name
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()
            return False

    def add(self, name: str) -> None:
        with suppress(Exception):  # The disk is full, or the index is damaged.
            self._cache_file.save(self._key(name), name)

    def _key(self, name: str) -> tuple[Any, ...]:
        return name, cpu_target.target_context.codegen().magic_tuple()


def _checksum(data: bytes, codegen: Any) -> bytes:
    """A hash of `data`, the compiler and the processor, since an index can name another machine's file."""
    return hashlib.sha256(repr((numba.__version__, codegen.magic_tuple())).encode() + data).digest()
