#include "runtime/include/npurt.h"

const char* npurt_version() { return NPURT_VERSION_TEXT; }
