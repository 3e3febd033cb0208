"""What the routes of `cc` share: passing for the compiler, and running it again if the policy proves unsafe."""
