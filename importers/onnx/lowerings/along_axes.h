// Forwards to graph/compose/.
#pragma once

#include "graph/compose/along_axes.h"
