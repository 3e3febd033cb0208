"""Everything that touches a compiler.

`command/` reads a user's command, and `launch/` has what the routes `apply/`, `plugin/` and `channel/` share. A route's
folder holds all of it, and is handed what answers or allocates. `capture/` makes traces, and `cpp/` is the plugin.
"""
