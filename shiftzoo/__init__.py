"""A zoo of domain-generalization and group-robustness algorithms for PyTorch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shiftzoo.conformance.report import check

__all__ = ["check"]
__version__ = "0.1.0"

# A checkout reaches algorithms/, core/ and the others through symlinks. Where git could not make those (Windows),
# look for the folders beside this one.
_here = Path(__file__).parent
if not (_here / "core").is_dir():
    __path__.append(str(_here.parent))


def __getattr__(name: str) -> Any:
    """Imports on demand, so that the command line can answer without loading torch."""
    if name == "check":
        from shiftzoo.conformance.report import check

        return check
    raise AttributeError(f"module 'shiftzoo' has no attribute '{name}'")
