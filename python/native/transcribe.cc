// The transcriber behind its namesake in Python, which lets one thread at a time use it.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "apps/tasks/task_model.h"
#include "base/error.h"
#include "npurt_tasks.hpp"
#include "python/native/arrays.h"
#include "python/native/bindings.h"

namespace npurt::python {
namespace {

struct BoundTranscriber {
  npu::Transcriber transcriber;
  Tensor samples;
};

BoundTranscriber load_transcriber(const nb::bytes& path, const std::string& weights,
                                  const npu::Options& options) {
  const std::string name = path.c_str();
  const WithoutGil released;
  return {npu::Transcriber(load_task_model(name, weights, options.get()).get())};
}

void start_transcribing(BoundTranscriber& self, nb::handle array, int32_t rate, const std::string& language,
                        uint32_t flags) {
  const Tensor samples = shared_tensor(array);
  if (samples.dtype != DType::kF32 || samples.shape.size() != 2 || samples.shape[1] > INT32_MAX)
    fail(kInvalid, "the samples must be float32 [frames, channels]");
  self.transcriber.start(
      npu::sound(samples.as<float>(), samples.shape[0], rate, static_cast<int32_t>(samples.shape[1])),
      language, flags);
  self.samples = samples;
}

// The language, and the segment's fields or None.
nb::tuple next_segment(BoundTranscriber& self) {
  npu::Segment segment;
  const bool is_found = [&] {
    const WithoutGil released;
    return self.transcriber.next(segment);
  }();
  const nb::str language = text_of(segment.language);
  if (is_found)
    return nb::make_tuple(language,
                          nb::make_tuple(segment.start, segment.end, text_of(segment.text), segment.tokens));
  self.samples = {};
  return nb::make_tuple(language, nb::none());
}

}  // namespace

void bind_transcribe(nb::module_& module) {
  nb::class_<BoundTranscriber>(module, "Transcriber")
      .def("start", start_transcribing)
      .def("next", next_segment);
  module.def("load_transcriber", load_transcriber);
}

}  // namespace npurt::python
