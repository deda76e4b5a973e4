// NVIDIA's libraries are opened when they are needed, on any thread: they are large, a model may need none of
// them, and a missing one is a missing capability.
#pragma once

#include "base/error.h"
#include "base/os/shared_library.h"

// A function of a library, with the type that its header declares.
#define NPURT_IMPORT(library, function)                                                             \
  ([] {                                                                                             \
    static const auto pointer = reinterpret_cast<decltype(&function)>((library).symbol(#function)); \
    return pointer;                                                                                 \
  }())
