from importlib.util import find_spec

# Doctests are found by importing every module, and these need the torch extra.
collect_ignore = (
    [] if find_spec("torch") else ["src/earlyfit/nn", "src/earlyfit/_lab/relu_network.py"]
)
