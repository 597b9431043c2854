import sys

from npembed.cli import main

sys.exit(main())
