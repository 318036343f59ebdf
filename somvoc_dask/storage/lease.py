"""Mutual exclusion between writers, through a lease that its holder keeps renewing."""

import json
import logging
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import psutil

from ..errors import SomvocError
from .backend import StorageBackend

LEASE_FILE = "lease.json"
RENEWAL_INTERVAL_SECONDS = 2.0
EXPIRY_SECONDS = 15.0
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LeaseHolder:
    host: str
    process_id: int
    process_start_time: float
    token: str
    renewal_count: int = 0

    def encode(self) -> bytes:
        process = {"host": self.host, "pid": self.process_id, "started": self.process_start_time}
        return json.dumps({**process, "token": self.token, "beat": self.renewal_count}).encode()

    def is_running(self) -> bool:
        """Return whether the holder's process exists on this host."""
        try:
            process = psutil.Process(self.process_id)
            is_same_process = abs(process.create_time() - self.process_start_time) < 2
            return is_same_process and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


def parse_lease(content: bytes) -> LeaseHolder | None:
    """Return the holder that `content` names, or None if it is malformed."""
    with suppress(TypeError, ValueError):
        match stored := json.loads(content):
            case {"host": str(host), "pid": int(pid), "token": str(token)} if 0 < pid < 2**31:
                start_time = float(stored.get("started", 0))
                return LeaseHolder(host, pid, start_time, token, stored.get("beat", 0))
    return None


class Lease:
    """A context manager that holds a store's lease, or raises if another writer is alive."""

    def __init__(self, store: StorageBackend) -> None:
        self._store = store
        start_time = psutil.Process().create_time()
        self._holder = LeaseHolder(socket.gethostname(), os.getpid(), start_time, uuid.uuid4().hex)
        self._released = threading.Event()
        self._renewal_thread = threading.Thread(target=self._renew_until_released, daemon=True)

    def __enter__(self) -> Self:
        while True:
            try:
                self._store.create_file(LEASE_FILE, self._holder.encode())
            except FileExistsError:
                self._remove_expired_lease()
            else:
                self._renewal_thread.start()
                return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewal_thread.join()
        with suppress(OSError, SomvocError):
            if self._is_held():
                self._store.delete_file(LEASE_FILE)

    def check_held(self) -> None:
        """Raise if another writer has taken the lease. Call it before publishing."""
        if not self._is_held():
            raise SomvocError(
                f"another writer took over {self._store.location}; run again when it has finished"
            )

    def _read_holder(self) -> LeaseHolder | None:
        try:
            return parse_lease(self._store.read_file(LEASE_FILE))
        except FileNotFoundError:
            return None

    def _is_held(self) -> bool:
        holder = self._read_holder()
        return holder is not None and holder.token == self._holder.token

    def _renew_until_released(self) -> None:
        for renewal_count in count(1):
            if self._released.wait(RENEWAL_INTERVAL_SECONDS):
                return
            # A full disk or a network failure may be transient; `check_held` detects a takeover.
            with suppress(OSError, SomvocError):
                if self._is_held():
                    renewed = replace(self._holder, renewal_count=renewal_count)
                    self._store.write_file(LEASE_FILE, renewed.encode())

    def _remove_expired_lease(self) -> None:
        """Delete the lease of a holder that has stopped, or raise if the holder is alive."""
        holder = self._read_holder()
        if not self._store.exists(LEASE_FILE):
            return
        if holder and holder.host == self._holder.host:
            if holder.is_running():
                raise self._build_conflict_error(holder)
        else:
            # A live writer leaves an empty lease only between creating and filling it.
            timeout = EXPIRY_SECONDS if holder else 1.5 * RENEWAL_INTERVAL_SECONDS
            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline and self._read_holder() == holder:
                time.sleep(RENEWAL_INTERVAL_SECONDS / 10)
        latest_holder = self._read_holder()
        if latest_holder and latest_holder != holder:
            raise self._build_conflict_error(latest_holder)
        _logger.info("removing the expired lease of %s", holder)
        self._store.delete_file(LEASE_FILE)

    def _build_conflict_error(self, holder: LeaseHolder) -> SomvocError:
        return SomvocError(
            f"process {holder.process_id} on {holder.host} is writing {self._store.location}; "
            "wait for it to finish, or choose another output"
        )
