// The prebuilt kernels for NonMaxSuppression. A row is one class of one batch item.
#pragma once

#include "backends/cuda/gpu/elements.h"

namespace npurt::cuda {

struct NmsProblem {
  Long rows = 0;
  Long classes = 0;
  int boxes_per_item = 0;
  int capacity = 0;  // The most that a row keeps.
  bool is_centred = false;
  char* boxes = nullptr;
  char* scores = nullptr;

  // Single numbers, or null. The last two are float32.
  Element limit_element;
  char* limit = nullptr;
  char* most_overlap = nullptr;
  char* least_score = nullptr;

  char* candidates = nullptr;    // Keys [rows, boxes_per_item]
  char* counts = nullptr;        // int [rows]: of the candidates, and later of the boxes that are kept.
  char* kept_corners = nullptr;  // float [rows, capacity, 4]
  char* kept_boxes = nullptr;    // int [rows, capacity]
  char* selected = nullptr;
  char* selected_count = nullptr;
};

// Writes the candidates, with 0 for each box that is none.
cudaError_t list_candidates(const NmsProblem& problem, cudaStream_t stream);
// They are now sorted and counted.
cudaError_t suppress(const NmsProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
