#include "tasks/generate/decoder.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace npurt::tasks {
namespace {

// Narrows the numbers where they lie, and returns their bytes.
template <typename Element>
size_t narrow_to(std::vector<int64_t>& values) {
  for (size_t index = 0; index < values.size(); ++index) {
    const auto element = static_cast<Element>(values[index]);
    std::memcpy(reinterpret_cast<char*>(values.data()) + index * sizeof element, &element, sizeof element);
  }
  return values.size() * sizeof(Element);
}

size_t store_numbers(int32_t dtype, std::vector<int64_t>& values) {
  if (dtype == NPURT_INT32) return narrow_to<int32_t>(values);
  if (dtype == NPURT_FLOAT32) return narrow_to<float>(values);
  if (dtype == NPURT_BOOL) return narrow_to<bool>(values);
  return values.size() * sizeof(int64_t);
}

float from_float16(uint32_t bits) {
  const uint32_t magnitude = (bits & 0x7FFF) << 13;
  const uint32_t sign = (bits & 0x8000) << 16;
  if ((bits & 0x7C00) == 0x7C00) return std::bit_cast<float>(sign | magnitude | 0x7F800000);
  return std::bit_cast<float>(sign | magnitude) * 0x1p112F;  // The difference of the exponents' biases.
}

}  // namespace

Decoder::Input Decoder::input_for(const npurt_port& port) {
  static constexpr std::pair<std::string_view, Role> kRoles[] = {{"input_ids", Role::kTokens},
                                                                 {"position_ids", Role::kPositions},
                                                                 {"attention_mask", Role::kMask},
                                                                 {"logit_positions", Role::kLogitPositions},
                                                                 {"logits_to_keep", Role::kLogitCount},
                                                                 {"num_logits_to_keep", Role::kLogitCount},
                                                                 {"sequence_lengths", Role::kWholeLengths},
                                                                 {"use_cache_branch", Role::kHasPast}};
  const std::string_view name = port.name;
  const auto* known = std::ranges::find(kRoles, name, &std::pair<std::string_view, Role>::first);
  if (known == std::end(kRoles)) {
    fail(ErrorCode::kUnsupported,
         "generation cannot feed the input '{}'; a decoder takes input_ids, and may take attention_mask and "
         "position_ids",
         name);
  }
  const Role role = known->second;
  const bool is_matrix = role == Role::kTokens || role == Role::kPositions || role == Role::kMask;
  const bool is_scalar = port.rank == 0 && (role == Role::kLogitCount || role == Role::kHasPast);
  const int32_t rank = is_matrix ? 2 : is_scalar ? 0 : 1;
  if ((port.rank != rank && port.rank != NPURT_ANY_RANK) ||
      (port.dtype != NPURT_INT64 && port.dtype != NPURT_INT32 && port.dtype != NPURT_FLOAT32 &&
       port.dtype != NPURT_BOOL))
    fail(ErrorCode::kUnsupported, "generation needs the input '{}' to be integers of rank {}", name, rank);
  return {role, port.dtype, rank};
}

Decoder::Decoder(const npurt_model* model, const npurt_options* options) {
  size_t count = 0;
  npu::check(npurt_model_state_count(model, &count));
  if (count == 0) {
    fail(kInvalid, "the model has no tied caches; load a decoder with the option 'state' set to '{}'",
         NPURT_DECODER_STATE);
  }
  npurt_port port = NPURT_PORT_INIT;
  npu::check(npurt_model_input_count(model, &count));
  for (size_t index = 0; index < count; ++index) {
    npu::check(npurt_model_input(model, index, &port));
    inputs_.push_back(input_for(port));
  }
  if (std::ranges::count(inputs_, Role::kTokens, &Input::role) == 0)
    fail(ErrorCode::kUnsupported, "the model has no input 'input_ids', so it is not a decoder of text");
  npu::check(npurt_model_find_output(model, "logits", &logits_));
  npu::check(npurt_model_output(model, logits_, &port));
  if (port.dtype != NPURT_FLOAT32 && port.dtype != NPURT_FLOAT16 && port.dtype != NPURT_BFLOAT16)
    fail(ErrorCode::kUnsupported, "generation needs the output 'logits' to be float32, float16 or bfloat16");
  if (port.rank > 0) vocabulary_size_ = port.sizes[port.rank - 1];
  npurt_session* session = nullptr;
  npu::check(npurt_session_create(model, options, &session));
  session_.reset(session);
  npurt_tensor kept = NPURT_TENSOR_INIT;
  kept.dtype = port.dtype;
  kept.device = NPURT_DEVICE_ACCELERATOR;
  kept.rank = NPURT_ANY_RANK;
  is_on_device_ = !npu::detail::Owned<npurt_status>(npurt_session_set_output(session, logits_, &kept));
}

// The CPU's products take rows in blocks of 120, and a chunk's activations should stay in the cache. A model
// that gives logits for every token needs the smaller number, as they take up to a megabyte each. A
// GPU needs thousands of rows to be busy.
size_t Decoder::chunk_size() const {
  const auto picks_logits = [](const Input& input) {
    return input.role == Role::kLogitPositions || input.role == Role::kLogitCount;
  };
  if (std::ranges::none_of(inputs_, picks_logits)) return is_on_device_ ? 256 : 120;
  return is_on_device_ ? 2048 : 240;
}

std::array<int64_t, 2> Decoder::fill(Input& input, const DecoderRun& run) {
  const int64_t batch = std::ssize(run.cached);
  const int64_t added = std::ssize(run.tokens) / batch;
  std::vector<int64_t>& values = input.values;
  switch (input.role) {
    case Role::kTokens:
      values.assign(run.tokens.begin(), run.tokens.end());
      return {batch, added};
    case Role::kPositions:
      values.resize(run.tokens.size());
      for (int64_t at = 0; at < batch * added; ++at) values[at] = run.cached[at / added] + at % added;
      return {batch, added};
    case Role::kMask:
      values.assign(batch * (run.past + added), 1);
      return {batch, run.past + added};
    case Role::kLogitPositions:
      values.assign(run.wants_logits ? 1 : 0, added - 1);
      break;
    case Role::kLogitCount:
      values.assign(1, 1);  // 0 would mean all.
      break;
    case Role::kWholeLengths:
      values.assign(run.whole_lengths.begin(), run.whole_lengths.end());
      break;
    case Role::kHasPast:
      values.assign(1, run.past > 0 ? 1 : 0);
      break;
  }
  return {std::ssize(values)};
}

void Decoder::run(const DecoderRun& run) {
  candidate_ids_.clear();
  for (size_t index = 0; index < inputs_.size(); ++index) {
    Input& input = inputs_[index];
    const std::array<int64_t, 2> sizes = fill(input, run);
    npurt_tensor tensor = NPURT_TENSOR_INIT;
    tensor.dtype = input.dtype;
    tensor.rank = input.rank;
    tensor.sizes = sizes.data();
    tensor.byte_size = store_numbers(input.dtype, input.values);
    tensor.data = input.values.data();
    npu::check(npurt_session_set_input(session(), index, &tensor));
  }
  npu::check(npurt_session_run(session()));
}

size_t Decoder::last_row(size_t item, npurt_tensor& all) const {
  npu::check(npurt_session_get_output(session(), logits_, &all));
  if ((all.rank != 2 && all.rank != 3) || all.byte_size == 0 || std::cmp_less_equal(all.sizes[0], item))
    fail(ErrorCode::kUnsupported, "generation needs the output 'logits' to be [batch, tokens, vocabulary]");
  return all.rank == 2 ? item : (item + 1) * all.sizes[1] - 1;
}

void Decoder::read_logits(size_t item, Logits& logits) {
  npurt_tensor all = NPURT_TENSOR_INIT;
  const size_t row = last_row(item, all);
  const std::span<float> target = logits.resize(all.sizes[all.rank - 1]);
  const bool is_wide = all.dtype == NPURT_FLOAT32;
  halves_.resize(is_wide ? 0 : target.size());
  const size_t bytes = target.size() * (is_wide ? 4 : 2);
  void* place = is_wide ? static_cast<void*>(target.data()) : halves_.data();
  npu::check(npurt_session_read_output(session(), logits_, row * bytes, place, bytes));
  std::ranges::transform(halves_, target.begin(), [&](uint32_t bits) {
    return all.dtype == NPURT_FLOAT16 ? from_float16(bits) : std::bit_cast<float>(bits << 16);
  });
}

bool Decoder::read_candidates(size_t item, size_t count, Logits& logits) {
  npurt_tensor all = NPURT_TENSOR_INIT;
  const size_t first = last_row(item, all) * kCandidates;
  if (!is_on_device_ || !picks_candidates_ || std::cmp_less(all.sizes[all.rank - 1], 2 * kCandidates))
    return false;
  if (candidate_ids_.empty()) {
    const size_t total = (last_row(all.sizes[0] - 1, all) + 1) * kCandidates;
    candidate_values_.resize(total);
    candidate_ids_.resize(total);
    const npu::detail::Owned<npurt_status> refusal(npurt_session_top_k(
        session(), logits_, kCandidates, candidate_values_.data(), candidate_ids_.data(), total));
    // As where the device has no TopK. Any other fault shows again in the whole row.
    if (refusal) return picks_candidates_ = false;
  }
  logits.assign_candidates(std::span(candidate_values_).subspan(first, count),
                           std::span(candidate_ids_).subspan(first, count));
  return true;
}

}  // namespace npurt::tasks
