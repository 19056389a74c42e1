"""The base of methods that take gradient steps: their input, their batches and a head to subclass."""
