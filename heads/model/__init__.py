"""What every fitted method gets on top: checked labels, audits, groups, names and attributes.

An answer is a label that the user has checked. An outcome is a class, or unknown, which comes last.

docs/answers.md describes the learner, which `correction.py` puts together. No script fits its constants: they were
chosen by the learning curves in docs/accuracy.md.
"""
