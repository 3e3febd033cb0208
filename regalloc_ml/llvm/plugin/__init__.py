"""The route `plugin`: a library holds the policy, so the compiler needs no Python."""
