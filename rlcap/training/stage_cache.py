"""The state after an epoch, stored under a hash of everything that decides it."""

import hashlib
import inspect
import json
import sys
from collections.abc import Collection, Mapping
from contextlib import ExitStack, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import rlcap
import rlcap_envs
from rlcap.config.files import settings_of
from rlcap.config.settings import Config
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, Kind
from rlcap.training.checkpoints import read_state, write_state
from rlcap.training.context import RunContext
from rlcap.training.schedule import COUNTS, Stage
from rlcap.training.user_reward import find_function

CACHE = Kind("cache", version=1)
Stops = Collection[tuple[Stage, int]]
"""The epochs, by stage and number from 1, after which some other trial may part from this one."""

# Every setting decides a stage unless it is listed for it, so a new one can only cause misses.
_NEVER = ("data.", "start_from", "cache", "resources.", "search.", "decoding.method")
_OF_ROUNDS = (
    "policy.",
    "reward.",
    "schedule.generator_epochs",
    "schedule.discriminator_epochs",
    "schedule.turn_batches",
)
_IDLE: dict[Stage, tuple[str, ...]] = {
    Stage.START: (*_OF_ROUNDS, "discriminator."),
    Stage.PRETRAIN_G: (*_OF_ROUNDS, "discriminator."),
    Stage.PRETRAIN_D: _OF_ROUNDS,
    Stage.ADVERSARIAL: (),
}


class StageCache:
    """Of the trials that need an entry, one trains it while the others wait on its lock."""

    def __init__(self, job: RunContext, stops: Stops) -> None:
        self._folder = Folder.at(job.config.cache) if job.config.cache else None
        self._keys = dict(enumerate(epoch_keys(job), 1)) if self._folder else {}
        epochs = enumerate(job.schedule.epochs, 1)
        self._stops = [done for done, (stage, epoch) in epochs if (stage, epoch + 1) in stops]
        self._lock: ExitStack | None = None
        self._unstored: tuple[str, dict[str, Any]] | None = None

    def take_or_claim(self, done: int) -> dict[str, Any] | None:
        """The furthest state past `done` epochs. With None, it is this trial's turn to train."""
        if not self._folder or self._lock:
            return None
        if state := self._furthest(self._folder, done):
            return state
        if ahead := [stop for stop in self._stops if stop > done]:
            self._lock = ExitStack()
            self._lock.enter_context(self._folder.lock(f"{self._keys[ahead[0]]}.lock"))
            state = self._furthest(self._folder, done)
        if state:
            self.release()
        return state

    def offer(self, done: int, state: dict[str, Any]) -> None:
        """Stores the state after `done` epochs, if that is what this trial claimed."""
        if self._lock:
            self._unstored = f"{self._keys[done]}.pt", state
            if done in self._stops:
                self._store()
                self.release()

    def release(self) -> None:
        """A trial that is stopped early stores how far it got, since its twins will stop there."""
        with self._lock or nullcontext(), suppress(UserError):  # they can do without
            self._lock = None
            self._store()

    def _store(self) -> None:
        unstored, self._unstored = self._unstored, None
        if self._folder and unstored:
            write_state(self._folder, *unstored)

    def _furthest(self, folder: Folder, done: int) -> dict[str, Any] | None:
        """A damaged entry is passed over, and replaced once its epochs are trained again."""
        present = folder.names()
        for name in (f"{self._keys[epochs]}.pt" for epochs in range(len(self._keys), done, -1)):
            if name in present and (state := read_state(folder, name)):
                return state
        return None


def stops_of(config: Config, lengths: Mapping[str, Collection[int]]) -> Stops:
    """Where each stage may end, given all values of the settings that a search varies."""
    settings = settings_of(config)
    return {(s, count) for s, key in COUNTS.items() for count in lengths.get(key, [settings[key]])}


def epoch_keys(job: RunContext) -> list[str]:
    """A key for the state after each epoch. It is a chain, so it covers the epochs before."""
    settings, keys = settings_of(job.config), []
    key = _digest(_code(), job.dataset.fingerprint, job.architecture, job.vocabulary.words)
    if job.parent:
        key = _digest(key, hashlib.sha256(job.parent.generator.weights).hexdigest())
    for stage, epoch in job.schedule.epochs:
        idle = (*_NEVER, *COUNTS.values(), *_IDLE[stage])
        deciding = {name: value for name, value in settings.items() if not name.startswith(idle)}
        if function := deciding.get("reward.function"):
            deciding["its module"] = _source(function)
        keys.append(key := _digest(key, stage, epoch, deciding))
    return keys


@cache
def _code() -> str:
    """A hash of rlcap's source, since another version may train differently."""
    return hash_sources(Path(rlcap.__file__).parent, Path(rlcap_envs.__file__).parent)


def hash_sources(*packages: Path) -> str:
    """Covers the name and content of every Python file in the packages, at any depth."""
    files = [(package, file) for package in packages for file in sorted(package.rglob("*.py"))]
    return _digest(
        [(str(file.relative_to(package)), file.read_text("utf-8")) for package, file in files]
    )


def _source(function: str) -> str:
    find_function(function)
    try:
        return inspect.getsource(sys.modules[function.partition(":")[0]])
    except (OSError, TypeError):
        raise UserError(
            f"The stage cache cannot tell when reward.function {function} changes, since its "
            "module has no source file. Call it from a module that has one."
        ) from None


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
