"""`--from RUN --step N`, which `train -m` and `ablate` share."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from framework.cli.command import Argument, Options, argument, at_least
from framework.config.overrides import key_of
from framework.core.console import silenced
from framework.core.errors import ConfigError
from framework.core.schema import Config
from framework.io.storage import to_json
from framework.plan.plan import Plan
from framework.runs.documents import Parent
from framework.runs.references import texts_in
from framework.runs.run import Run
from framework.runs.sweep import Sweep
from framework.runs.trust import vetted_for_training
from framework.workflows.sweeps.branching import branch_point, copy_trunk, refuse_misfit_branch

FROM: tuple[Argument, ...] = (
    argument("--from", "start every job from a step of this run", dest="origin", metavar="RUN", type=Path),
    argument("--step", "with --from; by default, that of its last checkpoint", type=at_least(1)),
)


@dataclasses.dataclass(frozen=True)
class Origin:
    run: Run
    point: Parent
    trust: bool

    @classmethod
    def of(cls, options: Options) -> "Origin | None":
        if options.step and not options.origin:
            raise ConfigError("--step needs the run to start from.", "Add --from RUN")
        run = Run.open(options.origin) if options.origin else None
        return cls(run, branch_point(run, options.step), options.trust) if run else None

    def base_for(self, overrides: Sequence[str]) -> Config | None:
        """The run's config, for overrides to amend. None if they name a recipe, and so say everything themselves."""
        if {"recipe", "recipes"} & set(map(key_of, overrides)):
            return None
        return vetted_for_training(self.run.config, self.trust)

    def attach(self, sweep: Sweep, configs: Iterable[Config]) -> None:
        """Check that these planned configs can go on from the step, and give the sweep its copy of the run."""
        distinct = list({to_json(config | {"seed": 0}): config for config in configs}.values())
        typed = {setting for config in distinct for setting in texts_in(config)}
        vetted_for_training(self.run.config | {"callbacks": {}}, self.trust, typed)
        for config in distinct:
            with silenced():
                refuse_misfit_branch(Plan.of(config), self.run, self.point["step"])
        sweep.origin = self.point
        sweep.flags += ["--from", str(self.run.folder), "--step", str(self.point["step"])]
        copy_trunk(sweep, distinct[0])
