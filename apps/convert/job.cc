#include "apps/convert/job.h"

#include "apps/common/output_path.h"
#include "apps/common/sample_folder.h"

namespace npurt {
namespace {

// It refers to the job.
ConversionRequest request_of(const ConversionJob& job) {
  ConversionRequest request = job.request;
  request.import.on_data_file = [&](const std::string& data) { check_spares(job.request.output, data); };
  if (job.samples.empty()) return request;
  request.calibration = SampleSource{
      .list = [&](const std::vector<Port>& ports) { return find_samples(job.samples, ports); },
      .read = [&](const std::string& path,
                  const std::vector<Port>& ports) { return read_sample(path, ports, job.images); }};
  return request;
}

}  // namespace

void check_job(const ConversionJob& job) {
  check_request(request_of(job));
  check_image_options(job.images);
  if (job.samples.empty() && job.images != ImageOptions{})
    fail(ErrorCode::kInvalidArgument, "the image flags are for --calibrate's samples, and are not saved");
}

ConversionReport run_job(const ConversionJob& job) {
  check_job(job);
  check_output(job.request.output, job.request.model);
  return convert_model(request_of(job));
}

}  // namespace npurt
