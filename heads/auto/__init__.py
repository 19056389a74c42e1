"""The default head. `head.py` takes the steps that docs/methods.md lists.

The weights in gates.json and text.json are fitted by scripts. The constants in the code were chosen while
looking at the eleven development sets, as docs/model-card.md tells.
"""
