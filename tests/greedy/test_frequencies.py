"""LLVM's arithmetic on block frequencies."""

import itertools

from regalloc_ml.machine.numbers import MAX_FREQUENCY, scale_frequency


def test_scaling_in_64_bits_equals_the_exact_product():
    frequencies = [0, 1, 2**31 - 1, 2**31, 3**30, 2**63 + 12345, MAX_FREQUENCY]
    for frequency, (top, bottom) in itertools.product(frequencies, [(0, 1), (9, 10), (75, 100), (1, 1)]):
        assert scale_frequency(frequency, top, bottom) == frequency * round(top / bottom * 2**31) >> 31
