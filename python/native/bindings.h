// The parts of the module npurt._native. It is private: python/npurt gives it its public form.
// Each part may throw Error or npu::Error, which Python sees as npurt.Error.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "python/native/gil.h"

namespace npurt::python {

namespace nb = nanobind;

void bind_device_array(nb::module_& module);
void bind_digests(nb::module_& module);
void bind_embed(nb::module_& module);
void bind_exported_programs(nb::module_& module);
void bind_generate(nb::module_& module);
void bind_graph_builder(nb::module_& module);
void bind_commands(nb::module_& module);
void bind_model(nb::module_& module);
void bind_session(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_transcribe(nb::module_& module);

// Names and messages may come from a model file, so they need not be UTF-8.
nb::str text_of(std::string_view bytes);

}  // namespace npurt::python
