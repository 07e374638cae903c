"""The parts of Horovod's API that need no framework."""
