"""Build and run whole programs under policies, and judge them against stock clang's builds."""
