"""Whether `--refine` takes its second pass for one pair of domains. No target label takes part."""

from collections.abc import Sequence
from dataclasses import replace

from ..backbones.options import ImageOptions
from ..domains.cache import open_domains
from ..domains.opening import ListedDomain
from ..heads.auto.rule import RelativeRule
from ..heads.auto.settings import AutoSettings
from ..heads.core.features import Task
from ..tasks.pair import PairingRules

NEAR = 0.55  # Of the clear level: half as much again as that under which a run warns of far domains.
SKIPPED = "--refine took no second pass: the domains already match well, and their colours help to tell classes apart."


def already_near(task: Task) -> bool:
    rule = RelativeRule(AutoSettings(text=False), task.source.device)
    rule.survey(task)
    return rule.matches.clear_level >= NEAR


def refining_is_needless(listed: Sequence[ListedDomain], rules: PairingRules, options: ImageOptions) -> bool:
    """This is the first pass, whose features the second one uses too. Stores that the user gives stay as they are."""
    if not options.refine or any(domain.store for domain in listed):
        return False
    pair = rules.pair(open_domains(listed, replace(options, refine=False), 1, middle=True))
    return already_near(replace(pair, table=None).cached_task(1, options.torch_device, middle=True))
