"""One Ray for many tests. Starting Ray and two actors takes longer than a tiny run does."""

import sys
from contextlib import ExitStack

import pytest


class SharedRay:
    """Behind the `shared_ray` fixture. It imports Ray only when a test needs it."""

    def __init__(self):
        self._stack, self._algorithm = None, None

    def start(self):
        if self._stack:
            return
        from rlcap.distributed import single_run
        from rlcap.distributed.startup import ray_session
        from rlcap.tuning import trials

        def run_trials(config, trial_plan, plan, run, original=trials.run_trials):
            self._make_room_for(plan)
            return original(config, trial_plan, plan, run)

        with ExitStack() as stack:
            stack.enter_context(ray_session())
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(single_run, "CaptionGAN", self.algorithm)
            patch.setattr(trials, "run_trials", run_trials)
            stack.callback(self.stop_actors)
            self._stack = stack.pop_all()

    def stop(self):
        if stack := self._stack:
            self._stack = None
            stack.close()

    def algorithm(self, options):
        """Like `CaptionGAN(options)`, but it reuses the last one's actors, as Tune does."""
        from rlcap.distributed.algorithm import CaptionGAN

        if self._algorithm and _actors(self._algorithm.config.plan) != _actors(options["plan"]):
            self.stop_actors()
        if self._algorithm:
            assert self._algorithm.reset(options)
        else:
            self._algorithm = CaptionGAN(options)
            self._algorithm.stop = self._end_run
        return self._algorithm

    def stop_actors(self):
        """The next run gets new actors."""
        if algorithm := self._algorithm:
            self._algorithm = None
            type(algorithm).stop(algorithm)

    def _end_run(self):
        """Replaces the Algorithm's `stop`. It keeps the actors, unless one of them has died."""
        from rlcap.distributed.failures import WorkerLost

        if isinstance(sys.exception(), WorkerLost):
            self.stop_actors()
        else:
            self._algorithm._cleanups.close()

    def _make_room_for(self, plan):
        """A trial would wait forever for CPUs or GPUs that the idle actors have reserved."""
        import ray

        if self._algorithm:
            idle, total = self._algorithm.config.plan, ray.cluster_resources()
            bundles = [*plan.bundles(), *idle.bundles()[1:]]
            if any(
                sum(b.resources()[k] for b in bundles) > total.get(k, 0) for k in ("CPU", "GPU")
            ):
                self.stop_actors()


def _actors(plan):
    """The parts of a resource plan that `reset` cannot change."""
    return plan.rollout_actors, plan.rollouts, plan.discriminator, plan.learner.threads
