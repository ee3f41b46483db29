"""Run the command as ``python -m sunkit_fibril``."""

from sunkit_fibril.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
