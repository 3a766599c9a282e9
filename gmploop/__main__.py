import sys

from gmploop.cli import main

sys.exit(main())
