"""Answers that the server would only repeat: a returning subject's variant, and a shipped winner.

A thread asks the server for its version, and a new one empties the cache. Each answer to that question is a
lease of under a second. So no change goes unnoticed for longer, even if the process was frozen meanwhile.
"""

import logging
import threading
from collections import OrderedDict
from collections.abc import Hashable
from math import inf
from sys import intern
from time import monotonic
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from msgspec import Struct, json

from allocator.model.errors import AllocatorError
from allocator.model.messages import Changes
from allocator.model.subject_ids import LONGEST_ID, is_missing
from allocator.model.targeting import Rule
from allocator_client.pools import ConnectionPool
from allocator_client.steps import Steps, run
from allocator_client.wire import AssignResult, RemoteServer, encode, read_answer

log = logging.getLogger("allocator")

POLL_SECONDS = 0.4
LEASE_SECONDS = 0.9
IDLE_POLLS = 150  # a minute without a call, after which the thread ends
# A link can move an id into or out of a holdout or a rollout, and changes no version.
WINNER_BY_SUBJECT_SECONDS = 60.0
MOST_USER_AGENTS = 20_000

_decode = json.Decoder().decode


class Entry(Struct, gc=False):
    variant: str
    reason: str
    payload: bytes | None  # as JSON, so that each caller gets a copy of its own to change
    epoch: int | None
    until: float = inf
    attributes: int | None = None  # their hash, where the answer depends on them


def _hash_of(attributes: Any) -> int:
    return hash(encode(attributes))


def _is_id(subject: object) -> bool:
    if type(subject) is str:
        return len(subject) <= LONGEST_ID and not is_missing(subject)
    return type(subject) is int or (type(subject) is UUID and subject.int != 0)


class Answers:
    """What the server has said under one version. Each step on a dict is atomic, so threads need no lock."""

    def __init__(self, size: int, version: str = "", shipped: dict[str, Rule | None] | None = None) -> None:
        self.version, self._size, self._shipped = version, size, shipped or {}
        self._by_subject: OrderedDict[Hashable, Entry] = OrderedDict()  # the least recently used first
        self._for_everyone: dict[Hashable, Entry] = {}
        self._payloads: dict[bytes, bytes] = {}  # one copy of each
        self._people: set[int] = set()  # hashes of the user agents that the server took for no crawler's

    def get(
        self, experiment: str, subject: Any, same_as: Any, flag: Any, attributes: Any, user_agent: Any
    ) -> AssignResult | None:
        try:
            if user_agent is not None and hash(user_agent) not in self._people:
                return None
            if experiment in self._shipped and same_as is None:  # a link must still reach the server
                if not _is_id(subject):
                    return None
                entry = self._for_everyone[experiment, flag, self._admits(experiment, attributes)]
            else:
                entry = self._by_subject[key := (experiment, subject, same_as, flag)]
                self._by_subject.move_to_end(key)
                if entry.attributes is not None and (
                    entry.until < monotonic() or entry.attributes != _hash_of(attributes)
                ):
                    return None
        except (KeyError, TypeError, AttributeError):  # What is malformed is for the server to name.
            return None
        payload = entry.payload and _decode(entry.payload)
        return AssignResult(experiment, entry.variant, entry.reason, payload, entry.epoch)

    def answer_to(self, request: Any) -> AssignResult | None:
        fields = map(request.get, ("experiment", "subject", "same_as", "flag", "attributes", "user_agent"))
        return self.get(*fields) if request.get("force") is None else None

    def _admits(self, experiment: str, attributes: Any) -> bool:
        """The rule sees the attributes as the server would: an enum as its value, say."""
        rule = self._shipped[experiment]
        return rule is None or rule.admits(_decode(encode(attributes)) if attributes else {})

    def keep(self, request: Any, answer: AssignResult) -> None:
        experiment, reason = answer.experiment, answer.reason
        if answer.variant is None or reason in ("bot", "forced"):
            return
        if (user_agent := request.get("user_agent")) is not None:
            if len(self._people) >= MOST_USER_AGENTS:
                self._people.clear()
            self._people.add(hash(user_agent))
        same_as, flag, attributes = map(request.get, ("same_as", "flag", "attributes"))
        payload = None if answer.payload is None else encode(answer.payload)
        entry = Entry(
            intern(answer.variant),
            "returning" if reason == "assigned" else intern(reason),
            payload and self._payloads.setdefault(payload, payload),
            answer.epoch,
        )
        if experiment in self._shipped and same_as is None:
            admitted = self._admits(experiment, attributes)
            if reason == ("stopped" if admitted else "excluded"):
                self._for_everyone[experiment, flag, admitted] = entry
            return
        if reason == "stopped":
            entry.until, entry.attributes = monotonic() + WINNER_BY_SUBJECT_SECONDS, _hash_of(attributes)
        # A preview that says `disabled` has enrolled nobody.
        elif entry.reason != "returning" and not (reason == "disabled" and request.get("record", True)):
            return
        self._by_subject[intern(experiment), request["subject"], same_as, flag] = entry
        if len(self._by_subject) > self._size:
            self._by_subject.popitem(last=False)


class AnswerCache:
    def __init__(self, server: RemoteServer, size: int) -> None:
        # Replaced whole by a new version, so an answer that was on its way is kept where nobody will look.
        self.answers = Answers(size)
        self.fresh_until = 0.0
        self.idle_polls = 0  # a caller sets it back
        self._server, self._size = server, size
        self._following = threading.Lock()  # held for as long as there is a thread
        self._closed = threading.Event()
        self._failing = False

    def wake(self, timeout: float) -> Steps[None]:
        """If no thread is following the version, ask for it now and start one."""
        if self._closed.is_set() or not self._following.acquire(blocking=False):
            return
        try:
            yield from self._poll(timeout)
            threading.Thread(target=self._follow, name="allocator-cache", daemon=True).start()
        except BaseException as error:
            self._following.release()
            if not isinstance(error, RuntimeError):  # no thread to be had, so each lease is asked for here
                raise

    def _follow(self) -> None:
        pool, began = ConnectionPool(self._server, connections=1), monotonic()
        try:
            while self.idle_polls < IDLE_POLLS and not self._closed.wait(began + POLL_SECONDS - monotonic()):
                began, self.idle_polls = monotonic(), self.idle_polls + 1
                run(pool, self._poll(2 * LEASE_SECONDS))
        finally:
            pool.close()
            self._following.release()

    def _poll(self, timeout: float) -> Steps[None]:
        asked_at, path = monotonic(), f"/v1/changes?{urlencode({'known': self.answers.version})}"
        try:
            changes = read_answer((yield self._server.request("GET", path, timeout=timeout)), Changes)
        except AllocatorError as error:
            if not self._failing:
                log.warning(
                    "The cache is used only where the server fails, until it answers again: %s", error
                )
            self._failing = True
            return
        if changes.version != self.answers.version:
            self.answers = Answers(self._size, changes.version, changes.shipped)
        self.fresh_until, self._failing = asked_at + LEASE_SECONDS, False

    def close(self) -> None:
        self._closed.set()
