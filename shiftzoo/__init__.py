"""A zoo of domain-generalization and group-robustness algorithms for PyTorch."""

from pathlib import Path

__version__ = "0.1.0"

# A checkout reaches algorithms/, core/ and the others through symlinks. Where git could not make those (Windows),
# look for the folders beside this one.
_here = Path(__file__).parent
if not (_here / "core").is_dir():
    __path__.append(str(_here.parent))
