"""The default head. docs/methods.md gives the reasons for its steps and constants."""
