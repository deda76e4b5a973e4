// Builds a graph of core ops for the PyTorch front end. Values are their ids, and dtypes their numbers.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "formats/element.h"
#include "graph/builder.h"
#include "graph/compose/named.h"
#include "graph/op_def.h"
#include "python/native/model.h"

namespace npurt::python {
namespace {

DType dtype_of(int number) { return dtype_from_number(number).value(); }

// The op's default tells which kind is meant, as an empty list or a whole number cannot.
Attribute attribute_like(const Attribute& fallback, nb::handle value) {
  if (std::holds_alternative<int64_t>(fallback)) return nb::cast<int64_t>(nb::int_(value));
  if (std::holds_alternative<double>(fallback)) return nb::cast<double>(value);
  if (std::holds_alternative<std::string>(fallback)) return nb::cast<std::string>(value);
  return nb::cast<std::vector<int64_t>>(value);
}

Attributes attributes_for(const std::string& name, const Attributes& defaults, const nb::dict& given) {
  Attributes attributes;
  for (const auto& entry : given) {
    const auto key = nb::cast<std::string>(entry.first);
    const Attribute* fallback = defaults.find(key);
    if (fallback == nullptr) fail(ErrorCode::kInternal, "'{}' has no attribute '{}'", name, key);
    attributes.set(key, attribute_like(*fallback, entry.second));
  }
  return attributes;
}

// Values, each with its dtype.
using TypedValues = std::vector<std::pair<ValueId, int>>;

class Draft {
 public:
  ValueId input(std::string name, int dtype, const std::vector<std::pair<int64_t, std::string>>& sizes) {
    std::vector<DeclaredDim> dims;
    for (const auto& [size, size_name] : sizes) dims.push_back({size, size_name});
    return builder_.input(std::move(name), dtype_of(dtype), std::move(dims));
  }

  // The elements lie densely at `address`, and are read there until finish() returns.
  ValueId borrow(std::string name, int dtype, Shape sizes, uintptr_t address) {
    if (element_count(sizes) == 0) return builder_.constant(Tensor::allocate(dtype_of(dtype), sizes), name);
    auto* data = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
    return builder_.constant(Tensor{dtype_of(dtype), std::move(sizes), data, nullptr}, std::move(name));
  }

  ValueId reals(int dtype, Shape sizes, const std::vector<double>& numbers) {
    return builder_.constant(from_doubles(dtype_of(dtype), std::move(sizes), numbers));
  }

  ValueId integers(int dtype, Shape sizes, const std::vector<int64_t>& numbers) {
    return builder_.constant(from_ints(dtype_of(dtype), std::move(sizes), numbers));
  }

  TypedValues add(const std::string& name, std::vector<ValueId> inputs, const nb::dict& attributes,
                  int outputs) {
    const OpDef* op = find_op(name);
    if (op == nullptr) fail(ErrorCode::kUnsupported, "there is no op '{}'", name);
    return typed(
        builder_.add_multi(name, std::move(inputs), attributes_for(name, op->defaults, attributes), outputs));
  }

  TypedValues add_composition(const std::string& name, std::vector<ValueId> inputs,
                              const nb::dict& attributes) {
    const compose::Composition& composition = compose::composition_named(name);
    compose::Composer composer(builder_);
    return typed(compose::add_composition(composer, composition, std::move(inputs),
                                          attributes_for(name, composition.defaults, attributes)));
  }

  // An open size is -1.
  std::optional<Shape> sizes(ValueId id) const {
    const std::optional<Dims>& dims = graph_.values.at(id).dims;
    if (!dims) return std::nullopt;
    Shape sizes;
    for (const Dim& dim : *dims) sizes.push_back(dim.is_constant() ? dim.constant() : -1);
    return sizes;
  }

  void set_origin(std::string name) { builder_.set_origin(std::move(name)); }

  // Names a value that has no name yet, for plans and messages.
  void name(ValueId id, std::string name) {
    if (graph_.values.at(id).name.empty()) graph_.values[id].name = std::move(name);
  }

  void output(std::string name, ValueId id) {
    builder_.output(std::move(name), id);
    std::optional<std::vector<DeclaredDim>>& dims = graph_.outputs.back().dims;
    if (!dims) return;
    for (DeclaredDim& dim : *dims) {
      if (dim.name == "?") dim.name.clear();
    }
  }

  ModelHandle finish(const npu::Options& options) { return model_from_graph(std::move(graph_), options); }

  // In place of finish(). The borrowed constants are copied.
  Graph release() {
    std::map<std::pair<const std::byte*, int64_t>, StoredTensor> copies;  // Tied weights share theirs.
    for (Value& value : graph_.values) {
      if (!value.constant || value.constant->owner) continue;
      const StoredTensor& from = *value.constant;
      StoredTensor& copy = copies[{from.data, storage_bytes(from.desc)}];
      if (!copy.owner) copy = store_as(from, from.desc, nullptr);
      value.constant = std::make_shared<const StoredTensor>(StoredTensor{from.desc, copy.data, copy.owner});
    }
    return std::move(graph_);
  }

 private:
  TypedValues typed(const std::vector<ValueId>& ids) const {
    TypedValues values;
    for (const ValueId id : ids) values.emplace_back(id, static_cast<int>(graph_.dtype(id)));
    return values;
  }

  Graph graph_;
  ShapeEnv env_{ShapeEnv::Mode::kProve};
  GraphBuilder builder_{graph_, env_};
};

}  // namespace

void bind_graph_builder(nb::module_& module) {
  nb::class_<Draft>(module, "GraphBuilder")
      .def(nb::init<>())
      .def("input", &Draft::input)
      .def("borrow", &Draft::borrow)
      .def("reals", &Draft::reals)
      .def("integers", &Draft::integers)
      .def("add", &Draft::add)
      .def("compose", &Draft::add_composition)
      .def("sizes", &Draft::sizes)
      .def("set_origin", &Draft::set_origin)
      .def("name", &Draft::name)
      .def("output", &Draft::output)
      .def("finish", &Draft::finish)
      .def("release", &Draft::release);
}

}  // namespace npurt::python
