// The embedder behind its namesake in Python, which lets one thread at a time use it.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "apps/tasks/task_model.h"
#include "npurt_tasks.hpp"
#include "python/native/arrays.h"
#include "python/native/bindings.h"

namespace npurt::python {
namespace {

npu::Embedder load_embedder(const nb::bytes& path, const std::string& weights, const npu::Options& options) {
  const std::string name = path.c_str();
  const WithoutGil released;
  return npu::Embedder(load_task_model(name, weights, options.get()).get());
}

nb::object embed_texts(npu::Embedder& embedder, const std::vector<std::string>& texts, nb::handle prompt) {
  const char* before = prompt.is_none() ? nullptr : nb::cast<const char*>(prompt);
  ResultArray rows(DType::kF32, Shape{std::ssize(texts), static_cast<int64_t>(embedder.width())});
  {
    const WithoutGil released;
    std::ranges::copy(embedder.embed(texts, before), static_cast<float*>(rows.tensor().data));
  }
  return std::move(rows).finish();
}

}  // namespace

void bind_embed(nb::module_& module) {
  nb::class_<npu::Embedder>(module, "Embedder")
      .def("width", &npu::Embedder::width)
      .def("max_tokens", &npu::Embedder::max_tokens)
      .def("find_prompt", &npu::Embedder::find_prompt)
      .def("embed", embed_texts, nb::arg("texts"), nb::arg("prompt").none());
  module.def("load_embedder", load_embedder);
}

}  // namespace npurt::python
