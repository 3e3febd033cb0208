"""Write a policy in the forms that the builds of LLVM take, and check each of them."""
