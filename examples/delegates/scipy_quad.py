"""SciPy integrates a compiled method, whose struct holds the parameters."""

import math

from scipy import LowLevelCallable, integrate

from pyvtable import Delegate, Struct, compiled, const, f64, guard


class Gaussian(Struct):
    mean: f64
    deviation: f64

    @compiled
    @const
    def density(self, x: f64) -> f64:
        z = (x - self.mean) / self.deviation
        return math.exp(-z * z / 2) / (self.deviation * math.sqrt(math.tau))


curve = Gaussian(mean=0, deviation=1)
with Delegate[[f64], f64](curve.density).pointer as pointer, guard():
    integrand = LowLevelCallable(pointer.cffi)
    for deviation in (1, 0.5):
        curve.deviation = deviation  # nothing is compiled again
        print(f"deviation {deviation}: {integrate.quad(integrand, -1, 1)[0]:.4f} lies within 1")
