from .compiling import kernel as kernel
from .compiling import leaf as leaf
from .compiling import subroutine as subroutine
