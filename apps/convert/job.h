// A conversion as npu-convert and npurt.convert() are asked for it: with its samples in a folder.
#pragma once

#include <string>

#include "apps/image/input.h"
#include "convert/conversion.h"

namespace npurt {

struct ConversionJob {
  ConversionRequest request;
  std::string samples;  // The folder to calibrate on; may be empty.
  ImageOptions images;  // For those samples, or to build into the request's image inputs.
};

// As check_request().
void check_job(const ConversionJob& job);

// Refuses to write over an input.
ConversionReport run_job(const ConversionJob& job);

}  // namespace npurt
