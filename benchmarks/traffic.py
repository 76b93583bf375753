"""What one step of the default recipe sends between actors, and how long that takes."""

import pickle
import uuid
from statistics import median

import ray
import torch

from benchmarks.bench import Bench, Size
from benchmarks.timing import Work, seconds
from rlcap.config.files import load_config
from rlcap.distributed.process_group import ProcessGroup
from rlcap.distributed.startup import ray_session
from rlcap.distributed.weights import WeightSubscriber, pack
from rlcap.training.context import RunContext
from rlcap.training.generator_worker import GeneratorWorker
from rlcap.training.rollout_worker import RolloutWorker

_REPEATS = 20


def traffic(bench: Bench, size: Size) -> dict[str, float]:
    """Bytes and milliseconds for each step, between two processes of one node.

    `ratio` is the time of a step's work, sampling and learning, over that of its traffic with one
    learner. G is untrained, which a CPU feels in the work but no device in the traffic.
    """
    context = RunContext(load_config({"data.path": bench.dataset.folder.address}))
    learner = GeneratorWorker(context, context.networks.new_generator(bench.device))
    trainer, sampler = learner.trainer, RolloutWorker(context, bench.device)
    steps = range((context.config.policy.max_lag + 1) // 2)  # that one request samples
    batches, turn = context.data.batches("policy"), context.config.schedule.turn_batches
    sampled = sampler.sample(**(request := batches.rollout_request(steps)))
    first = {name: values[: len(batches[0])] for name, values in sampled.items()}
    figures = {
        "update_ms": _milliseconds(lambda _: learner.update(0, first)),
        "sampling_ms": _milliseconds(lambda _: sampler.sample(**request)) / len(steps),
    }
    with ray_session():
        gpus = 0.5 * (bench.device.type == "cuda")
        peer = ray.remote(_Peer).options(num_gpus=gpus).remote(context, bench.device, sampled)
        for name, model, every in (
            ("generator", trainer.generator, len(steps)),
            ("discriminator", sampler.discriminator, turn),
        ):

            def publish(_: None, name: str = name, model: torch.nn.Module = model) -> None:
                ray.get(
                    peer.load.remote(name, [ray.put(pack(model.parameters(), 0, trainer.dtype))])
                )

            figures[f"{name}_bytes"] = (
                len(pack(model.parameters(), 0, trainer.dtype).content) / every
            )
            figures[f"{name}_ms"] = _milliseconds(publish) / every
        figures["samples_bytes"] = len(pickle.dumps([request, sampled])) / len(steps)
        asking = _milliseconds(lambda _: ray.get(peer.sample.remote(**request)))
        figures["samples_ms"] = asking / len(steps)

        values, name = (
            sum(each.numel() for each in trainer.generator.parameters()),
            uuid.uuid4().hex,
        )
        adding = peer.all_reduce.remote(name, values)
        figures["gradient_bytes"] = 4 * values
        figures["gradient_ms"] = _all_reduce(ProcessGroup(name, 0, 2), values, bench.device)
        ray.get(adding)
    sent = sum(figures[f"{name}_ms"] for name in ("generator", "discriminator", "samples"))
    return {"ratio": (figures["update_ms"] + figures["sampling_ms"]) / sent, **figures}


class _Peer:
    """The other end, with none of an actor's own work."""

    def __init__(self, context: RunContext, device: torch.device, sampled: dict) -> None:
        self._sampler, self._device, self._sampled = (
            RolloutWorker(context, device),
            device,
            sampled,
        )

    def load(self, name: str, published: list[ray.ObjectRef]) -> None:
        WeightSubscriber(getattr(self._sampler, name).parameters()).load(*published)

    def sample(self, **request: object) -> dict:
        return self._sampled

    def all_reduce(self, name: str, values: int) -> None:
        _all_reduce(ProcessGroup(name, 1, 2), values, self._device)


def _all_reduce(group: ProcessGroup, values: int, device: torch.device) -> float:
    gradient = torch.zeros(values, device=device)
    return _milliseconds(lambda _: group.all_reduce(gradient))


def _milliseconds(work: Work) -> float:
    return 1000 * median(seconds(work) for _ in range(_REPEATS))
