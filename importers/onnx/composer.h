// The importer writes its graphs in the shorthand of graph/compose/.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::onnx {

using compose::Composer;
using compose::kToEnd;

}  // namespace npurt::onnx
