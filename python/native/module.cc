// The module's entry point, and the way of errors into Python.
#include "base/error.h"
#include "base/os/processor.h"
#include "python/native/bindings.h"
#include "runtime/include/npurt.hpp"

namespace npurt::python {
namespace {

void set_error(int code, const char* message) {
  const nb::object error = nb::module_::import_("npurt._error").attr("from_status")(code, text_of(message));
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*context*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    set_error(static_cast<int>(error.code()), error.what());
  } catch (const npu::Error& error) {
    set_error(error.code(), error.what());
  }
}

}  // namespace

nb::str text_of(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace");
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

}  // namespace npurt::python

NB_MODULE(_native, module) {
  using namespace npurt::python;
  npurt::require_processor();
  // A model that a global variable or a daemon thread holds at exit is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = npurt_version();
  bind_commands(module);
  bind_model(module);
  bind_exported_programs(module);
  bind_graph_builder(module);
  bind_digests(module);
  bind_device_array(module);
  bind_session(module);
  bind_tensors(module);
  bind_generate(module);
  bind_embed(module);
  bind_transcribe(module);
}
