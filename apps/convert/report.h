// What npu-convert tells about a conversion.
#pragma once

#include <string>

#include "convert/conversion.h"

namespace npurt {

// Empty where the result gives no cause for concern.
std::string report_warning(const ConversionReport& report);
std::string report_text(const ConversionReport& report);
std::string report_json(const ConversionReport& report);

}  // namespace npurt
