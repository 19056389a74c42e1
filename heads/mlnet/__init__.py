"""MLNet (Lu et al., arXiv 2312.07871) and the two baselines that it builds on. Equation numbers are the paper's.

| Equations | What | Where |
|---|---|---|
| 1, 2 | the one-vs-all loss and the open-set entropy | `losses.py` |
| 3, 13 | the weighted sums of OVANet and MLNet | `adaptation_losses` in `learners.py` |
| 4 to 9 | neighbourhood invariance (NIL) | `invariance.py`, which ends in `losses.py` |
| 10, 11 | cross-domain mixup (CMM) | `MLNetLearner._mixup`, which ends in `losses.py` |
| 12 | the consistency constraint (CC) | `losses.py` |

The defaults differ from the paper's recipe. A residual adapter gives NIL something to train, and a constant input takes
the place of the bias that the paper's heads lack. The memory bank and each neighbourhood are sampled when they are
large, because a step's cost grows with them.

To try a new loss, subclass `MLNetHead` and define `extra_losses`, as docs/own-methods.md shows. To build one in:

1. Write its function in `losses.py`, and declare its weight in `settings.py` with `stacks=True`.
2. Add its weighted term to `MLNetLearner.adaptation_losses` in `learners.py`.
3. Unless the weight's default is 0, make it 0 in `MLNetSettings.PAPER`, so that the paper's recipe stays as it is, and
   in `PAST_VALUES` (app/runs/migration/settings.py).
4. Add the term to tests/heads/test_mlnet.py, which works out every term by hand.
"""
