"""The route `apply`: the compiler describes each function to its host, and gets an allocation back."""
