"""`python -m unida`, which is what torchrun starts."""

from .commands import main

if __name__ == "__main__":
    main(prog_name="unida")
