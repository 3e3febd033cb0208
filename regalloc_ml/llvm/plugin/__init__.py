"""The route `plugin`: a library holds the policy. If that needs the twin, the library asks a resident host."""
