import sys

from presmoke.cli import main

sys.exit(main())
