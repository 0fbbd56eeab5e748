# Your own class, as module.Class or by the name of its entry point; see docs/how-to/own-network.md.
# Add its arguments as +network.<key>=<value>.
_target_: ???
