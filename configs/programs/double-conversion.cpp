// Prints doubles in every notation with double-conversion, and reads them back.

#include "double-conversion/double-conversion.h"
#include "program.h"
#include <cmath>

using namespace double_conversion;

// Prices, counts, measurements and, rarely, extremes.
static double generate_number() {
  if (chance(30))
    return skewed(20) / 100.0;
  if (chance(20))
    return skewed(30);
  double fraction = uniform(-1, 1) / 3;
  return std::ldexp(fraction, chance(95) ? between(-30, 40) : between(-900, 900));
}

int main(int count, char **arguments) {
  start(count, arguments);
  const DoubleToStringConverter &printer = DoubleToStringConverter::EcmaScriptConverter();
  StringToDoubleConverter reader(StringToDoubleConverter::ALLOW_LEADING_SPACES, 0, NAN, "Infinity", "NaN");
  size_t printed = 0;
  for (int at = 0; at < 60000; ++at) {
    char text[256];
    StringBuilder builder(text, sizeof text);
    double number = generate_number();
    bool exact = chance(50);
    if (exact)
      CHECK(printer.ToShortest(number, &builder));
    else if (std::fabs(number) < 1e20 && chance(50))
      CHECK(printer.ToFixed(number, between(0, 12), &builder));
    else if (chance(50))
      CHECK(printer.ToPrecision(number, between(3, 21), &builder));
    else
      CHECK(printer.ToExponential(number, between(2, 16), &builder));
    int size = builder.position(), taken;
    double read = reader.StringToDouble(builder.Finalize(), size, &taken);
    CHECK(taken == size && (!exact || read == number));
    sum_bytes(&read, sizeof read);
    printed += size;
  }
  report("printed bytes", printed);
}
