"""The stage cache: a run's state after an epoch, stored under a hash of the inputs so far."""

import hashlib
import json
import sys
from collections.abc import Collection, Mapping
from contextlib import ExitStack, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import rlcap_envs
from rlcap.config.files import settings_of
from rlcap.config.settings import Config
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from rlcap.training.checkpoints import read_state, write_state
from rlcap.training.context import RunContext
from rlcap.training.module_hashes import module_hashes
from rlcap.training.schedule import LENGTH_SETTINGS, Stage
from rlcap.training.user_reward import find_function

BranchPoints = Collection[tuple[Stage, int]]
"""The epochs, as a stage and a number from 1, after which another trial may diverge."""

# A stage's hash covers every setting but those listed here, so a new setting can only cause misses.
_ONLY_AT_THE_END = ("decoding.method", "decoding.candidates", "decoding.samples")
_ALWAYS_IGNORED = ("data.", "start_from", "cache", "resources.", "search.", *_ONLY_AT_THE_END)
_ADVERSARIAL_SETTINGS = (
    "policy.",
    "reward.",
    "schedule.generator_epochs",
    "schedule.discriminator_epochs",
    "schedule.turn_batches",
)
_IGNORED: dict[Stage, tuple[str, ...]] = {
    Stage.START: (*_ADVERSARIAL_SETTINGS, "discriminator."),
    Stage.PRETRAIN_G: (*_ADVERSARIAL_SETTINGS, "discriminator."),
    Stage.PRETRAIN_D: _ADVERSARIAL_SETTINGS,
    Stage.ADVERSARIAL: (),
}


class StageCache:
    """If several trials need an entry, one trains it while the others wait for its lock."""

    def __init__(self, context: RunContext, points: BranchPoints) -> None:
        self._folder = Folder.at(context.config.cache) if context.config.cache else None
        self._keys = dict(enumerate(epoch_keys(context), 1)) if self._folder else {}
        epochs = enumerate(context.schedule.epochs, 1)
        self._points = [done for done, (stage, epoch) in epochs if (stage, epoch + 1) in points]
        self._lock: ExitStack | None = None
        self._unstored: tuple[str, dict[str, Any]] | None = None

    def load_or_claim(self, done: int) -> dict[str, Any] | None:
        """The furthest cached state after `done` epochs. None means that this trial must train."""
        if not self._folder or self._lock:
            return None
        if state := self._load_furthest(self._folder, done):
            return state
        if ahead := [point for point in self._points if point > done]:
            self._lock = ExitStack()
            self._lock.enter_context(self._folder.lock(f"{self._keys[ahead[0]]}.lock"))
            state = self._load_furthest(self._folder, done)
        if state:
            self.release()
        return state

    def offer(self, done: int, state: dict[str, Any]) -> None:
        """Remembers the state after `done` epochs, and stores it if that is the claimed entry."""
        if self._lock:
            self._unstored = f"{self._keys[done]}.pt", state
            if done in self._points:
                self._store_and_unlock()

    def release(self) -> None:
        """Unlocks early. A pruned trial stores its last epoch for trials that share it."""
        with suppress(UserError):  # if that write fails, they train the epochs again
            self._store_and_unlock()

    def _store_and_unlock(self) -> None:
        lock, unstored, self._lock, self._unstored = self._lock, self._unstored, None, None
        with lock or nullcontext():
            if self._folder and unstored:
                write_state(self._folder, *unstored)

    def stored_epochs(self) -> list[int]:
        """The numbers of epochs after which the cache has this run's state, the highest first."""
        present = self._folder.names() if self._folder else set()
        return [done for done, key in reversed(self._keys.items()) if f"{key}.pt" in present]

    def _load_furthest(self, folder: Folder, done: int) -> dict[str, Any] | None:
        """A damaged entry is skipped, and replaced once its epochs are trained again."""
        for epochs in self.stored_epochs():
            if epochs > done and (state := read_state(folder, f"{self._keys[epochs]}.pt")):
                return state
        return None


class RewardCodeWatcher:
    """Turns the cache off for the rest of a search if the reward's code is edited during it.

    Trials reuse actors, which keep the old code. Their results must not get the new code's keys.
    """

    def __init__(self) -> None:
        self._first_seen: dict[str, dict[str, str]] = {}
        self._edited = False

    def checked(self, config: Config) -> Config:
        """A trial's config, without its cache once an edit has been seen."""
        if config.cache and (function := config.reward.function) and not self._edited:
            hashes = _reward_hashes(function)
            if self._first_seen.setdefault(function, hashes) != hashes:
                self._edited = True
                say(
                    f"The code of {function} has changed during the search. Trials may use either "
                    "version, so the remaining ones run without the stage cache."
                )
        return config.model_copy(update={"cache": None}) if self._edited else config


def cached_epochs(context: RunContext) -> int:
    """How many of the run's epochs it can take from the cache."""
    return max(StageCache(context, ()).stored_epochs(), default=0)


def branch_points(config: Config, lengths: Mapping[str, Collection[int]]) -> BranchPoints:
    """Where each stage may end. `lengths` has the values that a search tries for each setting."""
    settings = settings_of(config)
    return {
        (s, count)
        for s, key in LENGTH_SETTINGS.items()
        for count in lengths.get(key, [settings[key]])
    }


def epoch_keys(context: RunContext) -> list[str]:
    """A cache key for each epoch. Each key includes the one before it."""
    settings, keys = settings_of(context.config), []
    networks, data = context.networks, context.data.dataset.fingerprint
    key = _digest(_code_hash(), data, networks.generator_architecture, networks.vocabulary.words)
    if networks.parent:
        key = _digest(key, hashlib.sha256(networks.parent.generator.weights).hexdigest())
    reward_code = _reward_hashes(context.config.reward.function)
    for stage, epoch in context.schedule.epochs:
        ignored = (*_ALWAYS_IGNORED, *LENGTH_SETTINGS.values(), *_IGNORED[stage])
        relevant = {name: value for name, value in settings.items() if not name.startswith(ignored)}
        if stage == Stage.PRETRAIN_D:  # its negatives are samples
            relevant["temperature"] = settings["policy.temperature"]
        if "reward.function" in relevant:
            relevant["reward code"] = reward_code
            relevant["match"] = context.uses_match and context.dataset.image_text_model
        keys.append(key := _digest(key, stage, epoch, relevant))
    return keys


@cache
def _code_hash() -> str:
    """A hash of rlcap's source, since another version may train differently."""
    return hash_sources(Path(__file__).parents[1], Path(rlcap_envs.__file__).parent)


def hash_sources(*packages: Path) -> str:
    """Covers the name and content of every Python file in the packages, at any depth."""
    files = [(package, file) for package in packages for file in sorted(package.rglob("*.py"))]
    return _digest(
        [(str(file.relative_to(package)), file.read_text("utf-8")) for package, file in files]
    )


def _reward_hashes(function: str | None) -> dict[str, str]:
    if not function:
        return {}
    find_function(function)  # adds the working directory to the import path
    module = function.partition(":")[0]
    hashes = module_hashes(module)
    if not hashes and module.partition(".")[0] not in sys.stdlib_module_names:
        raise UserError(
            f"The stage cache cannot tell when reward.function {function} changes, since its "
            "module has no file. Define the function in a module of your own."
        )
    return hashes


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
