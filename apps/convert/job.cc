#include "apps/convert/job.h"

#include <utility>

#include "apps/common/output_path.h"
#include "apps/common/sample_folder.h"

namespace npurt {
namespace {

// It refers to the job.
ConversionRequest request_of(const ConversionJob& job) {
  ConversionRequest request = job.request;
  request.import.on_data_file = [&](const std::string& data) { check_spares(job.request.output, data); };
  ImageOptions images = job.images;
  if (!request.image_inputs.empty()) request.levels = std::exchange(images.levels, {});
  if (job.samples.empty()) return request;
  request.calibration = SampleSource{
      .list = [&](const std::vector<Port>& ports) { return find_samples(job.samples, ports); },
      .read = [images](const std::string& path,
                       const std::vector<Port>& ports) { return read_sample(path, ports, images); }};
  return request;
}

}  // namespace

void check_job(const ConversionJob& job) {
  check_request(request_of(job));
  check_image_options(job.images);
  if (!job.samples.empty()) return;
  if (job.images.resize) fail(kInvalid, "--resize is for --calibrate's samples, and is not saved");
  if (job.request.image_inputs.empty() && job.images != ImageOptions{})
    fail(kInvalid, "the image flags are for --calibrate's samples, and are not saved without --image-input");
}

ConversionReport run_job(const ConversionJob& job) {
  check_job(job);
  check_output(job.request.output, job.request.model);
  return convert_model(request_of(job));
}

}  // namespace npurt
