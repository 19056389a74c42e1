"""Semantic recovery (Jing, Liu and Ding, ICCV 2021). Equation numbers are those of their early draft.

| Equations | What | Where |
|---|---|---|
| 1 to 3 | the pseudo-labels | `pseudo_labels.py` |
| 4 | semantic propagation | `propagation.py` |
| 5 to 16 | the joint feature, L_A, L_C, L_D and L_R | `losses.py` |
| 17 | their weighted sum | `RecoveryLearner.losses` in `learner.py` |

As in the paper, the high set is the target images whose pseudo-label is a seen class, and the low set is the rest.
"""
