import ctypes
import sys

library = ctypes.CDLL(sys.argv[1])
if missing := [name for name in ("quantize", "dequantize") if not hasattr(library, name)]:
    sys.exit(f"the installed library lacks {missing}")
print("test pass: the installed library loads and has both operators")
