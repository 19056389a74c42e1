"""The record of a training's losses, from which its curves are drawn."""

import torch
from torch import Tensor

History = list[dict[str, float]]  # For each interval of one run: its last `step`, and the mean of each loss.


class LossHistory:
    """The mean losses of a stack of runs, over each interval between two reports."""

    def __init__(self) -> None:
        self.steps_done = 0
        self._names: list[str] = []
        self._last_steps: list[int] = []
        self._means: list[Tensor] = []  # (terms, runs) for each interval.
        self._since_report: list[Tensor] = []  # (terms, runs) for each step, still on the device.

    @property
    def runs(self) -> int:
        return self._means[0].shape[1]

    def add(self, names: list[str], terms: Tensor) -> None:
        """Note one step's (terms, runs) losses."""
        self.steps_done += 1
        self._names = names
        self._since_report.append(terms)

    def end_interval(self) -> list[dict[str, float]]:
        """Return each run's mean losses since the last call. This waits for the device."""
        means = torch.stack(self._since_report).mean(0).cpu()
        self._since_report = []
        self._last_steps.append(self.steps_done)
        self._means.append(means)
        return [self._named(of_a_run) for of_a_run in means.T]

    def of_run(self, run: int) -> History:
        intervals = zip(self._last_steps, self._means, strict=True)
        return [{"step": last_step, **self._named(means[:, run])} for last_step, means in intervals]

    def state(self) -> dict[str, Tensor]:
        """Each term is stored as `term.NUMBER.NAME`, because a file does not keep the order of its tensors."""
        means = torch.stack(self._means, dim=1)
        terms = {f"term.{number}.{name}": means[number].clone() for number, name in enumerate(self._names)}
        return {"ends": torch.tensor(self._last_steps), **terms}

    def load_state(self, state: dict[str, Tensor]) -> None:
        keys = [key for key in state if key.startswith("term.")]
        keys.sort(key=lambda key: int(key.split(".")[1]))
        means = torch.stack([state[key] for key in keys], dim=1)
        self._names = [key.split(".", 2)[2] for key in keys]
        self._means = list(means.cpu())
        self._last_steps = state["ends"].tolist()
        self.steps_done = self._last_steps[-1]

    def _named(self, terms: Tensor) -> dict[str, float]:
        return dict(zip(self._names, terms.tolist(), strict=True))
