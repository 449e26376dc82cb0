#include <nanobind/nanobind.h>

extern "C" {
#include "boundary.h"
}

namespace nb = nanobind;
using without_gil = nb::call_guard<nb::gil_scoped_release>;

NB_MODULE(boundary_nanobind, module) {
    nb::class_<Player>(module, "Player")
        .def(nb::init<int32_t, int32_t>())
        .def_rw("health", &Player::health)
        .def_rw("mana", &Player::mana);
    module.def("add", &add, without_gil());
    module.def("heal", &heal, without_gil());
}
