"""The error for settings or data that a method cannot work with."""

OUT_OF_GPU_MEMORY = (
    "The GPU ran out of memory. Use `precision='bf16'`, a smaller `image_size=` or `device='cpu'`. End to end, also "
    "try the setting frozen_stages=2 or a smaller batch_size. Finished work is kept."
)


class MethodError(ValueError):
    """The message names the thing, the cause and the fix, and is shown without a traceback."""
