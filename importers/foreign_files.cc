#include "importers/foreign_files.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "importers/zip_archive.h"

namespace npurt {
namespace {

using namespace std::string_view_literals;

// The outermost fields of a protobuf message, without those inside them. Empty if it is no whole message.
class Outline {
 public:
  explicit Outline(std::string_view message) {
    constexpr uint32_t kMostFieldNumber = 4096;
    try {
      for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
        const uint32_t number = std::min(reader.tag(), kMostFieldNumber);
        if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
          const protozero::data_view bytes = reader.get_view();
          fields_.try_emplace(number, bytes.data(), bytes.size());
        } else {
          reader.skip();
          fields_.try_emplace(number);
        }
      }
    } catch (const protozero::exception&) {
      fields_.clear();
    }
  }

  bool has_number(uint32_t field) const { return fields_.contains(field) && !has_bytes(field); }
  bool has_bytes(uint32_t field) const {
    return fields_.contains(field) && fields_.at(field).data() != nullptr;
  }
  uint32_t last_field() const { return fields_.empty() ? 0 : fields_.rbegin()->first; }
  // The first of a repeated field.
  Outline inner(uint32_t field) const { return Outline(has_bytes(field) ? fields_.at(field) : ""sv); }

 private:
  std::map<uint32_t, std::string_view> fields_;
};

struct Clues {
  explicit Clues(std::span<const std::byte> contents)
      : file(reinterpret_cast<const char*>(contents.data()), contents.size()) {
    constexpr size_t kMostZeros = 8;  // MediaPipe aligns its first member with them.
    const size_t start = file.substr(0, kMostZeros).find_first_not_of('\0');
    is_zip = has_at(start, "PK\3\4");
    if (is_zip) members = zip_member_names(contents);
    // An archive that is cut short may end with the directory of another inside it.
    constexpr size_t kFirstName = 30;
    if (std::ranges::none_of(members,
                             [&](const std::string& name) { return has_at(start + kFirstName, name); }))
      members.clear();
  }

  bool has_at(size_t offset, std::string_view mark) const {
    return offset <= file.size() && file.substr(offset).starts_with(mark);
  }
  bool starts(std::string_view mark) const { return file.starts_with(mark); }
  bool has_member(std::string_view part) const {
    return std::ranges::any_of(members,
                               [&](const std::string& name) { return name.find(part) != name.npos; });
  }
  bool mentions(std::string_view word) const { return file.substr(0, kHead).find(word) != file.npos; }
  // Whether it is a text with that first character, after a byte order mark and spaces.
  bool opens_with(char mark) const {
    const std::string_view head = file.substr(0, kHead);
    const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t' && c != '\r' && c != '\n'; };
    const size_t first = head.find_first_not_of("\xef\xbb\xbf \t\r\n");
    return first != head.npos && head[first] == mark && std::ranges::none_of(head, is_control);
  }
  Outline message() const { return Outline(file); }

  static constexpr size_t kHead = 1024;
  std::string_view file;
  bool is_zip;
  std::vector<std::string> members;
};

bool holds_program(const Clues& c) {
  return (c.has_member("/archive_format") && c.has_member("/models/")) ||
         c.has_member("serialized_exported_program.json");
}

// Its first node has a name and an op.
bool is_graph_def(const Outline& graph) { return graph.inner(1).has_bytes(1) && graph.inner(1).has_bytes(2); }

constexpr std::string_view kFromSource = "use the ONNX, TFLite or PyTorch model that it was made from";
constexpr std::string_view kFromWeights =
    "load it into its PyTorch module, and export that with torch.export.save or torch.onnx.export";
constexpr std::string_view kFromKeras =
    "load it in Keras, and export it with model.export(path, format='onnx') or as TFLite";
constexpr std::string_view kFromTensorFlow = "convert it with tf.lite.TFLiteConverter or tf2onnx";
constexpr std::string_view kUnpack = "unpack it, and give the model inside";
constexpr std::string_view kGiveAsInput = "name the model first, and give this to npu-run with -i";

struct ForeignFile {
  bool (*matches)(const Clues&);
  std::string_view what;
  std::string_view way_round;
  ErrorCode code = ErrorCode::kUnsupported;  // A file that is no model of any kind is invalid.
};

constexpr ErrorCode kNoModel = ErrorCode::kInvalidModel;

// The first that matches.
constexpr ForeignFile kForeignFiles[] = {
    {[](const Clues& c) { return c.has_member("/data/aotinductor/"); },
     "a package of AOTInductor's machine code", "save the exported program with torch.export.save"},
    {holds_program, "a .pt2 file from torch.export.save",
     "only the Python package reads those, so convert it with the npu-convert that pip installs, or with "
     "npurt.convert()"},
    {[](const Clues& c) { return c.has_member("/constants.pkl"); }, "a TorchScript module",
     "export the module with torch.export.save or torch.onnx.export"},
    {[](const Clues& c) { return c.has_member("/data.pkl") || c.starts("\x80\2\x8a\x0a\x6c\xfc\x9c\x46"); },
     "a PyTorch checkpoint, which holds no graph", kFromWeights},
    {[](const Clues& c) { return c.has_member("model.weights.h5"); }, "a Keras model", kFromKeras},
    {[](const Clues& c) { return c.has_member(".tflite"); },
     "a MediaPipe task bundle, or another ZIP archive of TFLite models", "unzip it, and give a .tflite file"},
    {[](const Clues& c) { return c.has_member(".npy"); }, "a NumPy .npz archive, which holds no graph",
     "export the model as ONNX or TFLite", kNoModel},
    {[](const Clues& c) { return !c.members.empty(); }, "a ZIP archive", kUnpack},
    {[](const Clues& c) { return c.is_zip; }, "a ZIP archive, such as a .pt2 file, that is cut short",
     "copy it again", kNoModel},
    {[](const Clues& c) {
       return c.starts("\x1f\x8b\x08") || c.starts("BZh") || c.starts("\xfd\x37zXZ") ||
              c.starts("\x28\xb5\x2f\xfd") || c.starts("7z\xbc\xaf") || c.has_at(257, "ustar");
     },
     "a compressed file or an archive", kUnpack},
    {[](const Clues& c) { return c.starts("\x89HDF"); }, "an HDF5 file, such as a Keras .h5 model",
     kFromKeras},
    {[](const Clues& c) { return c.has_at(4, "ORTM"); }, "in ONNX Runtime's .ort format",
     "use the .onnx file that it was made from"},
    {[](const Clues& c) { return c.has_at(4, "ET12"); }, "an ExecuTorch program",
     "save the exported program with torch.export.save"},
    {[](const Clues& c) { return c.starts("tjgg") || c.starts("lmgg") || c.starts("fmgg"); },
     "in a GGML format from before GGUF", "use the model's GGUF file, or its Hugging Face folder"},
    {[](const Clues& c) { return c.has_at(4, "\0\0\0\0{"sv); }, "a safetensors file, which holds no graph",
     "give the folder that holds it and its config.json"},
    {[](const Clues& c) { return c.starts("7767517"); }, "an ncnn model", kFromSource},
    // Protobuf messages come before texts, as their first bytes may be a line end and a bracket.
    {[](const Clues& c) { return c.message().has_number(1) && is_graph_def(c.message().inner(2).inner(2)); },
     "a TensorFlow SavedModel", kFromTensorFlow},
    {[](const Clues& c) { return c.message().last_field() <= 5 && is_graph_def(c.message()); },
     "a frozen TensorFlow graph", "convert it with tf2onnx --graphdef"},
    {[](const Clues& c) {
       return c.message().has_number(1) && c.message().inner(2).has_bytes(1) &&
              c.message().last_field() >= 200;
     },
     "a Core ML model", kFromSource},
    {[](const Clues& c) { return c.message().inner(1).has_number(2) && c.message().inner(1).has_bytes(4); },
     "a PaddlePaddle model", "convert it with paddle2onnx"},
    {[](const Clues& c) { return c.message().inner(100).has_bytes(2); }, "a Caffe model",
     "convert it to ONNX"},
    {[](const Clues& c) {
       return (c.opens_with('<') || c.opens_with('{') || c.opens_with('i')) &&
              (c.mentions("ir_version") || c.mentions("\"irVersion\""));
     },
     "an ONNX model written as text", "read it with onnx.load, and save it under a name that ends in .onnx"},
    {[](const Clues& c) { return c.opens_with('<') && c.mentions("<net "); }, "an OpenVINO model",
     kFromSource},
    {[](const Clues& c) { return c.opens_with('<') && c.mentions(">"); }, "an HTML or XML page",
     "a download gave that in place of the model, so use the link to the raw file", kNoModel},
    {[](const Clues& c) { return c.starts("version https://git-lfs"); }, "a Git LFS pointer",
     "fetch the model with 'git lfs pull'", kNoModel},
    {[](const Clues& c) { return c.opens_with('{') && c.mentions("\""); },
     "JSON, such as a model's configuration or a server's error",
     "give the model's own file, or for a config.json its folder", kNoModel},
    {[](const Clues& c) { return c.starts("\x89PNG") || c.starts("\xff\xd8\xff"); }, "a picture",
     kGiveAsInput, kNoModel},
    {[](const Clues& c) { return c.starts("\x93NUMPY"); }, "a NumPy array", kGiveAsInput, kNoModel},
    {[](const Clues& c) {
       return (c.starts("\x80\2") || c.starts("\x80\3") || c.starts("\x80\4") || c.starts("\x80\5")) &&
              c.file.ends_with('.');
     },
     "a Python pickle", "export the model to ONNX, as skl2onnx does for scikit-learn"},
};

constexpr std::string_view kPickledFolder =
    "a folder with a Hugging Face model in pytorch_model.bin, a pickle";
constexpr std::string_view kFromPickles =
    "download its safetensors, or load it in transformers and write them with save_pretrained()";
constexpr std::string_view kWeightsFolder = "a folder with safetensors but no config.json";
constexpr std::string_view kAddConfig = "download that too, as it names the architecture";

// By a file that they hold.
constexpr struct {
  std::string_view member;
  std::string_view what;
  std::string_view way_round;
} kForeignFolders[] = {
    {"saved_model.pb", "a folder with a TensorFlow SavedModel", kFromTensorFlow},
    {"Data/com.apple.CoreML", "a folder with a Core ML package", kFromSource},
    {"model.onnx", "a folder", "give the model.onnx in it"},
    {"onnx", "a folder", "give one of the files in its folder 'onnx'"},
    {"pytorch_model.bin", kPickledFolder, kFromPickles},
    {"pytorch_model.bin.index.json", kPickledFolder, kFromPickles},
    {"adapter_config.json", "a folder with a PEFT adapter",
     "merge it into its base model with merge_and_unload(), and save that"},
    {"config.json", "a folder with a Hugging Face model's config.json",
     "it lacks the weights, which are model.safetensors, or model.safetensors.index.json and its shards"},
    {"model.safetensors", kWeightsFolder, kAddConfig},
    {"model.safetensors.index.json", kWeightsFolder, kAddConfig},
    {"snapshots", "a folder of the Hugging Face cache", "give one of the folders in its 'snapshots'"},
    {".", "a folder without a config.json", "give the model's own file, such as a .gguf or .onnx"},
};

}  // namespace

bool is_onnx(std::span<const std::byte> contents) {
  constexpr uint32_t kGraph = 7;
  constexpr uint32_t kOpsets = 8;
  const Outline model({reinterpret_cast<const char*>(contents.data()), contents.size()});
  return model.has_bytes(kGraph) && model.has_bytes(kOpsets);
}

bool is_exported_program(std::span<const std::byte> contents) {
  const Clues clues(contents);
  return holds_program(clues) && !clues.has_member("/data/aotinductor/");
}

void refuse_foreign_file(std::span<const std::byte> contents, const std::string& name) {
  const Clues clues(contents);
  for (const ForeignFile& row : kForeignFiles) {
    if (row.matches(clues)) fail(row.code, "cannot import '{}': it is {}; {}", name, row.what, row.way_round);
  }
}

void refuse_foreign_path(const std::string& path) {
  std::error_code unknown;  // Opening the file will tell.
  if (std::filesystem::file_size(path, unknown) == 0)
    fail(kNoModel, "'{}' is an empty file; its download or copy was cut short", path);
  if (!std::filesystem::is_directory(path, unknown)) return;
  for (const auto& row : kForeignFolders) {
    if (std::filesystem::exists(std::filesystem::path(path) / row.member, unknown))
      fail(ErrorCode::kIo, "cannot read '{}': it is {}; {}", path, row.what, row.way_round);
  }
}

}  // namespace npurt
