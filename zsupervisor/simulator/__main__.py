import os
import sys

# `command` runs this file with -I -S, where nothing is importable yet.
sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from zsupervisor.simulator.launch import main

main(sys.argv[1:])
