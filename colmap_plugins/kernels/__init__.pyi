from .compiling import kernel as kernel
from .compiling import large_subroutine as large_subroutine
from .compiling import leaf as leaf
from .compiling import subroutine as subroutine
