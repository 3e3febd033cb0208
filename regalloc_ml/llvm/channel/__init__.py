"""Answer a stock compiler over LLVM's interactive channels."""

from regalloc_ml.llvm.channel.host import Answerer, Compilation, Context, Question, run_compiler

__all__ = ["Answerer", "Compilation", "Context", "Question", "run_compiler"]
