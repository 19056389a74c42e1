"""Semantic recovery (Jing, Liu and Ding, ICCV 2021). Equation numbers are those of their early draft.

| Equations | What | Where |
|---|---|---|
| 1 to 3 | the pseudo-labels | `pseudo_labels.py` |
| 4 | semantic propagation | `propagation.py` |
| 5 to 16 | the joint feature, L_A, L_C, L_D and L_R | `losses.py` |
| 17 | their weighted sum | `RecoveryLearner.losses` in `learner.py` |

As in the paper, the high set is the target images whose pseudo-label is a seen class, and the low set is the rest.

The paper's recipe follows the authors' code, with six exceptions:

- The number of unseen classes is estimated, and not read from the labels.
- The softmax is applied once, not twice.
- Attributes propagate from stored target images, and not within a test batch that is sorted by class.
- The first pseudo-labels stay fixed behind the prototypes.
- No gradient flows through the propagation's graph.
- The number of batches in an epoch is rounded up.

The defaults change more:

- The first pseudo-labels come from `guide.py`, because the paper's rule calls about half of any target unseen.
- GZ starts as the identity and GA is linear, because a deep network learns to answer with the nearest seen class's row.
- C and D do not train GA, because they would make all unknowns' attributes alike.
"""
