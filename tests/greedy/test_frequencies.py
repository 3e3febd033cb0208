"""LLVM's arithmetic on spill weights and block frequencies."""

import itertools
import random
import struct

from regalloc_ml.machine.numbers import INFINITY, MAX_FREQUENCY, add_frequencies, float32, scale_frequency


def test_float32_rounds_as_the_processor_does():
    generator = random.Random(0)
    # With 25 significant bits, half of these are ties.
    for _ in range(5000):
        value = generator.getrandbits(25) * 2.0 ** generator.randint(-60, 40)
        assert float32(value) == struct.unpack("f", struct.pack("f", value))[0]
    assert float32(INFINITY) == INFINITY


def test_frequencies_saturate():
    assert add_frequencies(2**63, 2**63 - 2) == 2**64 - 2
    assert add_frequencies(2**63, 2**63) == MAX_FREQUENCY


def test_scaling_in_64_bits_equals_the_exact_product():
    frequencies = [0, 1, 2**31 - 1, 2**31, 3**30, 2**63 + 12345, MAX_FREQUENCY]
    for frequency, (top, bottom) in itertools.product(frequencies, [(0, 1), (9, 10), (75, 100), (1, 1)]):
        assert scale_frequency(frequency, top, bottom) == frequency * round(top / bottom * 2**31) >> 31
