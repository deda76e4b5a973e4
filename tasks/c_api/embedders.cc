#include <cstring>

#include "tasks/c_api/boundary.h"
#include "tasks/embed/embedder.h"

using npurt::non_null;
using npurt::tasks::status_of;

struct npurt_embedder {
  npurt::tasks::Embedder embedder;
};

npurt_status* npurt_embedder_create(const npurt_model* model, const npurt_options* options,
                                    npurt_embedder** embedder) {
  return status_of([&] {
    non_null(embedder, "embedder");
    *embedder = new npurt_embedder{{non_null(model, "model"), options}};
  });
}

npurt_status* npurt_embedder_load(const char* path, const npurt_options* options, npurt_embedder** embedder) {
  npurt_model* model = nullptr;
  npurt_status* status = npurt_model_load(path, options, &model);
  if (status == nullptr) status = npurt_embedder_create(model, options, embedder);
  npurt_model_free(model);
  return status;
}

void npurt_embedder_free(npurt_embedder* embedder) { delete embedder; }

npurt_status* npurt_embedder_get_width(const npurt_embedder* embedder, size_t* width) {
  return status_of([&] { *non_null(width, "width") = non_null(embedder, "embedder")->embedder.width(); });
}

npurt_status* npurt_embedder_get_max_tokens(const npurt_embedder* embedder, size_t* count) {
  return status_of(
      [&] { *non_null(count, "count") = non_null(embedder, "embedder")->embedder.max_tokens(); });
}

npurt_status* npurt_embedder_find_prompt(const npurt_embedder* embedder, const char* name,
                                         const char** prompt) {
  return status_of([&] {
    *non_null(prompt, "prompt") =
        non_null(embedder, "embedder")->embedder.named_prompt(non_null(name, "name")).c_str();
  });
}

npurt_status* npurt_embedder_embed(npurt_embedder* embedder, const char* const* texts,
                                   const size_t* text_sizes, size_t count, const char* prompt,
                                   float* embeddings, size_t capacity, size_t* cut_count) {
  return status_of([&] {
    std::vector<std::string_view> views;
    for (const char* text : npurt::tasks::span_of(texts, count, "texts")) {
      const size_t size =
          text_sizes != nullptr ? text_sizes[views.size()] : std::strlen(non_null(text, "texts[i]"));
      views.push_back(npurt::tasks::text_of(text, size, "texts[i]"));
    }
    if (capacity != 0) non_null(embeddings, "embeddings");
    const size_t cut = non_null(embedder, "embedder")
                           ->embedder.embed(views, prompt != nullptr ? std::optional(prompt) : std::nullopt,
                                            {embeddings, capacity});
    if (cut_count != nullptr) *cut_count = cut;
  });
}
