"""Keeps a node up between test runs: python -m tests.cluster up | down | run COMMAND..."""

import sys

from tests.cluster.node import Node

match sys.argv[1:]:
    case ["up"]:
        Node().up()
    case ["down"]:
        Node().down()
    case ["run", *command] if command:
        sys.exit(Node().popen(*command).wait())
    case _:
        sys.exit(__doc__)
