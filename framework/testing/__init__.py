"""The contracts that our own stages, sources and tasks are held to, for you to hold yours to."""

from framework.testing.placement import assert_no_host_copies
from framework.testing.sources import assert_source_contract
from framework.testing.stages import assert_stage_contract
from framework.testing.tasks import assert_task_contract

__all__ = ["assert_no_host_copies", "assert_source_contract", "assert_stage_contract", "assert_task_contract"]
