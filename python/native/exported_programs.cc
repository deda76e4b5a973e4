// The importer of .pt2 files, which calls the PyTorch front end. So they open wherever any model does.
#include "importers/exported_programs.h"

#include "apps/common/input_shapes.h"
#include "base/error.h"
#include "python/native/model.h"

namespace npurt::python {
namespace {

Graph lower_program(const ModelSource& source) {
  const WithGil gil;
  const nb::object our_error = nb::module_::import_("npurt._error").attr("Error");
  try {
    const std::span<const std::byte> bytes = source.contents.bytes;
    const nb::object view = nb::steal(PyMemoryView_FromMemory(
        const_cast<char*>(reinterpret_cast<const char*>(bytes.data())), std::ssize(bytes), PyBUF_READ));
    const nb::object graph = nb::module_::import_("npurt._program_file").attr("lower")(view);
    return std::move(nb::cast<Graph&>(graph));
  } catch (const nb::python_error& error) {
    // No Python exception can cross the C API, so the signal comes again behind it.
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
    if (!error.matches(our_error)) fail(ErrorCode::kInternal, "{}", error.what());
    const bool is_unsupported = error.value().attr("code").equal(nb::str("unsupported"));
    const nb::object message = nb::str(error.value()).attr("encode")("utf-8", "backslashreplace");
    fail(is_unsupported ? ErrorCode::kUnsupported : ErrorCode::kInvalidModel, "cannot import '{}': {}",
         source.name, nb::borrow<nb::bytes>(message).c_str());
  }
}

ImportedModel import_program(const ModelSource& source, const ImportOptions& options) {
  Graph graph = lower_program(source);
  fix_input_shapes(graph.inputs, options.input_shapes);
  return {std::move(graph)};
}

}  // namespace

void bind_exported_programs(nb::module_& module) {
  const nb::class_<Graph> opaque(module, "Graph");
  set_program_importer(import_program);
}

}  // namespace npurt::python
